"""What C programs rely on: headers, symbols, layouts, and the manual's examples."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from support import ROOT

HERE = Path(__file__).parent
INCLUDE = ROOT / "include"
HEADERS = sorted(path.relative_to(INCLUDE).as_posix() for path in INCLUDE.rglob("*.h"))
PAGES = sorted((ROOT / "man").glob("*.3"))
EXPORTS = (HERE / "exports.txt").read_text().split()
FUNCTIONS = {export.partition("@")[0] for export in EXPORTS}

CC = shlex.split(os.environ.get("CC", "cc"))
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror", f"-I{INCLUDE}"]


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def cxx():
    return shutil.which("c++") or shutil.which("clang++") or pytest.skip("no C++ compiler")


def shared(build):
    return [f"-L{build}", f"-Wl,-rpath,{build}", "-lnpyfs"]


def static(build):
    needed = run("pkg-config", "--libs", "sqlite3", "jansson", "zlib").split()
    return [build / "libnpyfs.a", *needed, "-lm", "-pthread"]


def defined(*arguments):
    rows = map(str.split, run("nm", "--defined-only", "--extern-only", *arguments).splitlines())
    return sorted(row[2] for row in rows if len(row) == 3 and row[1] != "A")


def section(page, title):
    return re.search(rf"^\.Sh {title}\n(.*?)(?=^\.Sh |\Z)", page.read_text(), re.M | re.S)[1]


def unescape(roff):
    return re.sub(r"\\([e&-])", lambda match: {"e": "\\", "&": "", "-": "-"}[match[1]], roff)


def header_text():
    text = "".join((INCLUDE / header).read_text() for header in HEADERS)
    return re.sub(r"/\*.*?\*/", "", text, flags=re.S)


@pytest.mark.parametrize("header", HEADERS)
@pytest.mark.parametrize("language", ["c", "c++"])
def test_a_header_compiles_alone(header, language):
    compiler = CC if language == "c" else [cxx()]
    options = ["-x", language, f"-std={language}11", "-fsyntax-only", *STRICT]
    run(*compiler, *options, "-", input=f"#include <{header}>\n" * 2)


def test_cxx_links_every_function(build, tmp_path):
    addresses = ", ".join(f"reinterpret_cast<void (*)()>({name})" for name in FUNCTIONS)
    source = f"#include <npyfs.h>\nvoid (*all[])() = {{{addresses}}};\nint main() {{}}\n"
    run(cxx(), "-x", "c++", *STRICT, "-", *shared(build), "-o", tmp_path / "all", input=source)


def test_exports_are_pinned(build):
    assert defined("--dynamic", build / "libnpyfs.so") == sorted(EXPORTS)
    assert "soname: [libnpyfs.so.1]" in run(
        "readelf", "--dynamic", build / "libnpyfs.so", env={**os.environ, "LC_ALL": "C"}
    )


def test_the_static_library_shows_the_same_names(build):
    assert set(defined(build / "libnpyfs.a")) == FUNCTIONS


def test_the_headers_declare_the_same_names():
    assert set(re.findall(r"^NPYFS_API [^(]*?(\w+)\(", header_text(), re.M)) == FUNCTIONS


def test_layouts_and_constants_are_pinned():
    run(*CC, "-std=c11", "-fsyntax-only", *STRICT, HERE / "abi.c")
    constants = re.findall(r"(NPYFS_\w+) (?:= )?\d", header_text())
    structs = re.findall(r"^\} (\w+);", header_text(), re.M)
    pinned = re.findall(r"^PIN\((?:sizeof\()?(\w+)", (HERE / "abi.c").read_text(), re.M)
    assert constants and structs and {*constants, *structs} <= set(pinned)


def prototypes(page):
    """The functions in a page's synopsis, as C."""
    synopsis = re.sub(r"\n\.F[ac]\b", "", section(page, "SYNOPSIS").replace("\\\n", ""))
    for result, words in re.findall(r"^\.Ft (.*)\n\.F[no] (.*)", synopsis, re.M):
        name, *parameters = shlex.split(unescape(words))
        yield name, f"{' '.join(shlex.split(result))} {name}({', '.join(parameters)});\n"


def test_the_manual_has_every_function_with_its_true_prototype():
    named = set(re.findall(r"^\.Nm (\w+)", "".join(section(page, "NAME") for page in PAGES), re.M))
    assert named - {page.stem for page in PAGES} == FUNCTIONS
    declared = dict(prototype for page in PAGES for prototype in prototypes(page))
    assert set(declared) >= FUNCTIONS
    source = "#include <npyfs.h>\n" + "".join(declared[name] for name in FUNCTIONS)
    run(*CC, "-x", "c", "-std=c11", "-fsyntax-only", *STRICT, "-", input=source)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.parametrize("libraries", [shared, static])
def test_a_pages_example_runs(page, libraries, build, tmp_path):
    blocks = re.findall(r"^\.Bd -literal.*?\n(.*?)^\.Ed", section(page, "EXAMPLES"), re.M | re.S)
    programs = [unescape(block) for block in blocks if "int main(" in block]
    assert programs
    for number, program in enumerate(programs):
        source, folder = tmp_path / f"{number}.c", tmp_path / str(number)
        source.write_text(program)
        folder.mkdir()
        run(*CC, *STRICT, source, *libraries(build), "-o", tmp_path / "example")
        run(tmp_path / "example", cwd=folder)
