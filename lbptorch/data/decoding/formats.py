"""The table of formats: how each is recognised, and what reads it."""

import re
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import PurePath

from lbptorch.data.decoding.errors import RefusedError, not_read
from lbptorch.data.decoding.stored import Stored

CAMERA_RAW, WHOLE_SLIDE = "camera raw", "whole-slide"

# Name, signature, reader and suffixes. The first match decides. Types without a reader are there to be reported.
_FORMATS = (
    ("JPEG", rb"\xff\xd8\xff(?!\xf7)", "jpeg.open_jpeg", "jpg jpeg jpe jfif mpo"),
    ("PNG", rb"\x89PNG\r\n\x1a\n", "png.open_png", "png apng"),
    ("BMP", rb"BM.{12}[\x0c-\x7c]\0\0\0", "bitmaps.open_bmp", "bmp dib"),
    (
        CAMERA_RAW,
        rb"II\*\0.{4}CR\x02|II\*\0.{4}IIII|.{4}ftypcrx |IIR[OS]|MMOR|IIU\0|FUJIFILMCCD|FOVb|\0MRM|II.{4}HEAPCCDR",
        None,
        "3fr arw cr2 cr3 crw dcr dng erf iiq kdc mef mos mrw nef nrw orf pef raf raw rw2 rwl sr2 srf srw x3f",
    ),
    ("TIFF", rb"II[*+]\0|MM\0[*+]", "tiff.open_tiff", "tif tiff btf tf8 lsm stk"),
    ("WebP", rb"RIFF.{4}WEBP", "webp.open_webp", "webp"),
    ("GIF", rb"GIF8[79]a", "bitmaps.open_gif", "gif"),
    ("AVIF", rb".{4}ftyp(?:.{4}){0,6}avi[fs]", "boxes.open_avif", "avif"),
    ("HEIC", rb".{4}ftyp(?:he[iv][cxms]|m[is]f1)", "boxes.open_heic", "heic heif hif"),
    ("JPEG 2000", rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51", "boxes.open_jpeg2000", "jp2 j2k j2c jpf jpx"),
    ("Netpbm", rb"P[1-6]\s", "netpbm.open_netpbm", "ppm pgm pbm pnm"),
    ("Sun raster", rb"\x59\xa6\x6a\x95", "bitmaps.open_sun_raster", "ras sr im1"),
    ("DICOM", rb".{128}DICM", None, "dcm dicom"),
    ("NIfTI", rb".{344}n[+i]1\0|.{4}n[+i]2\0", None, "nii nii.gz"),
    ("NRRD", rb"NRRD000", None, "nrrd"),
    ("FITS", rb"SIMPLE  =", None, "fits"),
    ("Photoshop (PSD)", rb"8BPS", None, "psd psb"),
    ("GIMP (XCF)", rb"gimp xcf", None, "xcf"),
    ("OpenEXR", rb"\x76\x2f\x31\x01", None, "exr"),
    ("Radiance HDR", rb"#\?(?:RADIANCE|RGBE)", None, "hdr"),
    ("PAM and PFM", rb"P[7Ff]\s", None, "pam pfm"),
    ("JPEG XL", rb"\xff\x0a|\0\0\0\x0cJXL ", None, "jxl"),
    ("JPEG XR", rb"II\xbc", None, "jxr wdp"),
    ("JPEG-LS", rb"\xff\xd8\xff\xf7", None, "jls"),
    ("QOI", rb"qoif", None, "qoi"),
    ("DDS", rb"DDS \x7c", None, "dds"),
    ("Zeiss CZI", rb"ZISRAWFILE", None, "czi"),
    ("Nikon ND2", rb"\xda\xce\xbe\x0a", None, "nd2"),
    ("PDF", rb"%PDF-", None, ""),
    ("SVG", rb"(?:\xef\xbb\xbf)?\s*(?:<[?!](?!(?i:doctype html))[^>]*>\s*){0,9}<svg", None, "svg svgz"),
    # These have no signature of their own, so the suffix names them.
    (WHOLE_SLIDE, None, None, "svs ndpi scn mrxs vsi bif"),
    ("Leica LIF", None, None, "lif"),
    ("MetaImage", None, None, "mha mhd"),
    ("Targa", None, None, "tga"),
    ("PCX", None, None, "pcx"),
)
_SIGNATURES = [(re.compile(pattern, re.DOTALL), kind, reader) for kind, pattern, reader, _ in _FORMATS if pattern]
_UNREAD = {f".{suffix}": kind for kind, _, reader, suffixes in _FORMATS if not reader for suffix in suffixes.split()}
_WEB_PAGE = re.compile(rb"\s*<(?:!doctype html|html|head|body)", re.IGNORECASE)
_SIGNATURE_BYTES = 2048

SUFFIXES = tuple(f".{suffix}" for *_, suffixes in _FORMATS for suffix in suffixes.split())


def recognize(content: bytes, name: object) -> tuple[str, Callable[[bytes], Stored]]:
    """The format's name and its reader."""
    if not content:
        raise RefusedError("the file is empty")
    for signature, kind, reader in _SIGNATURES:
        if signature.match(content, 0, _SIGNATURE_BYTES):
            if not reader:
                raise not_read(kind)
            # Some makers mark their raw files in private ways, and only the preview in them looks like an image.
            if kind == "TIFF" and (named := _unread_kind(name)) in (CAMERA_RAW, WHOLE_SLIDE):
                raise not_read(named)
            return kind, _imported(reader)
    if _WEB_PAGE.match(content):
        raise RefusedError("it is not an image but an HTML page")
    if named := _unread_kind(name):
        raise not_read(named)
    raise RefusedError(f"it is not an image of any known type: it starts with {content[:16]!r}")


def _unread_kind(name: object) -> str | None:
    file = PurePath(str(name)).name.lower()
    return next((kind for suffix, kind in _UNREAD.items() if file.endswith(suffix)), None)


@cache
def _imported(reader: str) -> Callable[[bytes], Stored]:
    module, function = reader.split(".")
    return getattr(import_module(f"{__package__}.{module}"), function)
