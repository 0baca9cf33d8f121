"""Features in other tools' forms: MS-SL's, the newer HDF5 files, and Moment-DETR's."""
