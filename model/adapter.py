"""An adapter: a model's trained tensors and its spec, in one safetensors file. Reading one needs no torch."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from ..common.backbone_folders import files_fingerprint
from ..common.errors import UserError
from ..common.formats import Format, Json, digest
from ..common.settings import checked
from .migration import unfolded
from .spec import ModelSpec
from .tensors import Tensors, dump_tensors, load_tensors

if TYPE_CHECKING:
    from .clip import VideoCLIP

FORMAT = Format(
    "prvr adapter",
    2,
    keys=("spec", "weights", "origin"),
    remedy="Copy it again, or run its prvr-train command, which restores it from the run's resume file.",
)


@dataclass(frozen=True)
class Adapter:
    """Plain CLIP is the adapter without tensors."""

    spec: ModelSpec
    tensors: Tensors = field(default_factory=dict)
    weights: str | None = None  # the fingerprint of the backbone that it was trained on
    # How it was trained: recipe, dataset, seed, epoch, epochs, and the "changes" to the default settings.
    origin: Json = field(default_factory=dict)
    files: str | None = None  # the fingerprint of a backbone that lies in a folder
    videos: list[str] | None = None  # the fingerprints of all that it was trained on, where they are known
    folded: bool = False  # whether its tensors are in the units of version 1

    @staticmethod
    def loads(content: bytes, path: Path) -> Adapter:
        header, tensors = load_tensors(FORMAT, content, path)
        spec, origin, videos = checked(ModelSpec, header["spec"], path), header["origin"], header.get("videos")
        if "videos" not in header and origin.get("recipe") == "ita" and origin["epochs"] > 1:  # of version 0.1.0
            origin["picked_on"] = origin["dataset"]
        return Adapter(
            spec,
            tensors,
            header["weights"],
            origin,
            header.get("files"),
            videos and videos.split(),
            header.get("folded", True),
        )

    def dumps(self) -> bytes:
        header = {"spec": asdict(self.spec), "weights": self.weights, "origin": self.origin}
        header |= {"files": self.files, "folded": self.folded, "videos": self.videos and " ".join(self.videos)}
        return dump_tensors(FORMAT, header, self.tensors)

    @property
    def epoch(self) -> int | None:
        return self.origin.get("epoch")

    @property
    def reads_whole_videos(self) -> bool:
        """A method that works on clips knows how many frames they have."""
        return bool(self.spec.method) and self.spec.frames is None

    def fingerprint(self) -> str:
        return digest(*(part for name, x in sorted(self.tensors.items()) for part in (name, x.tobytes())))

    def plain_tensors(self) -> Tensors:
        """In open_clip's own units, whichever version stored them."""
        return unfolded(self.tensors, self.spec.backbone) if self.folded else self.tensors

    def build(self) -> VideoCLIP:
        from .clip import VideoCLIP

        if self.reads_whole_videos:
            raise UserError(
                f"{self.origin['recipe']} works on cached features, and encodes no videos or text itself. Build a "
                "cache with the model that it was trained on, and give that as --features beside --run."
            )
        model = VideoCLIP(self.spec, tensors := self.plain_tensors())
        self.refuse_other_weights(model.weights)
        model.load(tensors)
        return model.eval()

    def refuse_other_weights(self, weights: str) -> None:
        if self.weights not in (None, weights) or self.files not in (None, files_fingerprint(self.spec.backbone)):
            raise UserError(
                f"The weights of {self.spec.backbone} are not those that this adapter or cache was made with. "
                "Restore them, name their new folder with --backbone, or make it again."
            )
