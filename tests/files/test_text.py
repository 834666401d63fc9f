import pytest

from flowdet.errors import FlowdetError
from flowdet.files.text import read_text


def read(tmp_path, data, **options):
    (tmp_path / "a.txt").write_bytes(data)
    return read_text(tmp_path / "a.txt", **options)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_says_the_encoding(tmp_path, encoding):
    assert read(tmp_path, "\ufeff行人\r\ncar\rлюди\n".encode(encoding)) == "行人\ncar\nлюди\n"


@pytest.mark.parametrize(("encoding", "name"), [("gbk", "行人"), ("cp1251", "люди"), ("cp1252", "piéton")])
def test_a_code_page_is_refused_unless_xml_declares_it(tmp_path, encoding, name):
    with pytest.raises(FlowdetError, match=r"a.txt:2: this is not UTF-8 text. Save"):
        read(tmp_path, f"car\n{name}\n".encode(encoding))
    xml = f"<?xml version='1.0' encoding='{encoding}'?><name>{name}</name>"
    assert read(tmp_path, xml.encode(encoding)) == xml


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"<?xml version='1.0' encoding='ANSI-9'?>", '"ANSI-9" is unknown'),
        (b"GIF89a\0\0", "not a text file"),
        (b"x" * (2**20 + 1), "1 MiB at most"),
    ],
    ids=["unknown", "binary", "large"],
)
def test_what_cannot_be_read_is_named(tmp_path, data, message):
    with pytest.raises(FlowdetError, match=message):
        read(tmp_path, data, limit=2**20)
