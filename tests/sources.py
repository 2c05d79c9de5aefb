"""Writes a folder's images as each kind of source, and serves files on loopback."""

import io
import json
import re
import tarfile
import threading
import zipfile
from collections import Counter
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq


def records_of(root):
    """(key, bytes, label) of each image, in the folder's order."""
    return [
        (path.relative_to(root).as_posix(), path.read_bytes(), path.parent.name) for path in sorted(root.glob("*/*"))
    ]


def write_tar(path, members, mode="w", **options):
    """With a fractional time, as WebDataset writes it, for which each member gets a PAX header."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode, **options) as archive:
        for name, content in members:
            header = tarfile.TarInfo(name)
            header.size, header.mtime = len(content), 1.5
            archive.addfile(header, io.BytesIO(content))
    return path


def write_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members:
            archive.writestr(name, content)
    return path


def write_shards(folder, records, count=3, name="part-{:02}.tar"):
    """WebDataset's, whose keys begin again in each. Gives the brace pattern."""
    size = -(-len(records) // count)
    for number in range(count):
        own = enumerate(records[number * size : (number + 1) * size])
        members = [one for n, (_, image, label) in own for one in ((f"{n}.cls", label.encode()), (f"{n}.png", image))]
        write_tar(folder / name.format(number), members)
    return f"{folder}/" + name.replace("{:02}", f"{{00..{count - 1:02}}}")


def write_parquet(path, records, classes=None, **columns):
    """As Hugging Face does: an image keeps only its file's name, and the class names are in the metadata."""
    path.parent.mkdir(parents=True, exist_ok=True)
    classes = classes or sorted({label for *_, label in records})
    features = {"image": {"_type": "Image"}, "label": {"names": classes, "_type": "ClassLabel"}}
    images = [{"bytes": image, "path": key and key.rpartition("/")[2]} for key, image, _ in records]
    labels = [-1 if label is None else classes.index(label) for *_, label in records]
    table = pa.table({"image": images, "label": labels, **columns})
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(table.replace_schema_metadata(metadata), path, row_group_size=5)
    return path


def files_of(store):
    return {path.name: path.read_bytes() for path in store.iterdir() if path.name != ".lock"}


class _Handler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        server, file = self.server, Path(self.translate_path(self.path))
        name = file.relative_to(self.directory).as_posix()
        server.asked[name] += 1
        fault = server.faults.get(name)
        if callable(fault):
            fault = fault()
        if fault == "hang up":
            return
        if isinstance(fault, int):
            return self.send_error(fault)
        if not file.is_file():
            return super().do_GET()
        content = file.read_bytes()
        if wanted := server.has_ranges and re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            content = content[int(wanted[1]) : int(wanted[2]) + 1]
        self.send_response(206 if wanted else 200)
        if fault != "drop unannounced":
            self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[: len(content) // 1024 * 512] if fault else content)


class _Server(ThreadingHTTPServer):
    request_queue_size = 64


@contextmanager
def serving(folder):
    """``faults`` maps a name to "drop", "drop unannounced", "hang up", a status, or a function that gives one."""
    server = _Server(("127.0.0.1", 0), partial(_Handler, directory=str(folder)))
    server.url, server.asked, server.faults, server.has_ranges = (
        f"http://127.0.0.1:{server.server_port}",
        Counter(),
        {},
        False,
    )
    server.handle_error = lambda *_: None  # a client that has read enough hangs up
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()
