import errno
from pathlib import Path

import pytest

from prvr import UserError
from prvr.common.files import atomic, exclusive, follow, link, read_text
from prvr.common.formats import Format


def test_a_failed_write_keeps_the_old_file_and_names_it(tmp_path):
    path = tmp_path / "kept"
    path.write_text("old")
    with pytest.raises(OSError, match="kept") as failure, atomic(path) as scratch:
        scratch.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert "partial" not in str(failure.value)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_a_second_writer_is_refused_until_the_first_is_done():
    with exclusive(Path("out")), pytest.raises(UserError, match="Another command"), exclusive(Path("./out/")):
        pass
    with exclusive(Path("out")):
        pass


def test_other_encodings_are_refused_by_line():
    Path("a.csv").write_bytes("video,text\na,café".encode("cp1252"))
    with pytest.raises(UserError, match=r"a.csv, line 2.*UTF-8"):
        read_text(Path("a.csv"))


def test_a_newer_format_is_refused_by_name():
    with pytest.raises(UserError, match=r"thing version 2.*Upgrade"):
        Format("thing", 1).loads(Format("thing", 2).dumps({}), Path("x"))
    assert Format("thing", 2).loads(Format("thing", 1).dumps({"a": 1}), Path("x")) == {"a": 1}


def test_a_link_survives_moving_both_ends_or_one():
    for name in ("a/run", "a/shards"):
        Path(name).mkdir(parents=True)
    ways = link(Path("a/shards"), Path("a/run"))
    assert follow(ways, Path("a/run").rename("elsewhere")) == Path("a/shards")
    Path("elsewhere").rename("a/run")
    assert follow(ways, Path("a").rename("b") / "run") == Path("b/shards")
