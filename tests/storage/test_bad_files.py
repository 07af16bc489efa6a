import contextlib
import copy
import io
import json
import pickle
import random
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from saved_fits import FITS, line

import credo as cr
from credo.compiler import Kernel
from credo.planner import Coordinates
from credo.results.storage import Reader, opened, write_atomically

pytestmark = pytest.mark.filterwarnings("ignore::credo.InferenceWarning")


@pytest.fixture
def path(tmp_path):
    FITS["gaussian"][0](10).save(tmp_path / "fit")
    return tmp_path / "fit"


def repack(path, member, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, change(content) if name == member else content)


def test_foreign_files_are_named_as_such(tmp_path):
    np.savez(tmp_path / "arrays.npz", x=[1])
    for content in (b"", b"x,y\n1,2\n", pickle.dumps({}), (tmp_path / "arrays.npz").read_bytes()):
        (tmp_path / "other").write_bytes(content)
        with pytest.raises(cr.DataError, match="is not a saved Credo fit"):
            cr.load(tmp_path / "other")
    with pytest.raises(FileNotFoundError):
        cr.load(tmp_path / "absent")


def test_a_newer_format_asks_for_an_upgrade(path):
    repack(path, "header.json", lambda text: json.dumps(json.loads(text) | {"format": 99}))
    with pytest.raises(cr.DataError, match=r"version 99, from a newer release"):
        cr.load(path)


def test_an_edited_file_is_refused(path):
    repack(path, "fit.json", lambda text: text.replace(b"0.5", b"0.6"))
    with pytest.raises(cr.DataError, match="checksum"):
        cr.load(path)


def test_an_array_of_objects_is_not_unpickled(path):
    buffer = io.BytesIO()
    np.save(buffer, np.array([{}], object))
    repack(path, "arrays/0.npy", lambda _: buffer.getvalue())
    with pytest.raises(cr.DataError, match="allow_pickle"):
        cr.load(path)


def test_truncation_and_flipped_bits_never_give_another_answer(path):
    content, mean, rng = path.read_bytes(), cr.load(path)["a"].mean(), random.Random(0)
    for length in range(4, len(content), len(content) // 30):
        path.write_bytes(content[:length])
        with pytest.raises(cr.DataError, match="truncated"):
            cr.load(path)
    for _ in range(100):
        damaged = bytearray(content)
        damaged[rng.randrange(len(content))] ^= 1 << rng.randrange(8)
        path.write_bytes(damaged)
        with contextlib.suppress(cr.DataError):
            assert cr.load(path)["a"].mean() == mean


def places(tree):
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places(tree[key])


@pytest.mark.parametrize(
    ("name", "data"), [("gaussian", True), ("series", False), ("laplace", False)]
)
def test_a_forged_document_loads_or_gives_a_data_error(name, data, path):
    FITS[name][0](10).save(path, data=data)
    with opened(path) as (original, arrays):
        pass
    odd = [None, -1, 0, 3, 1.5, True, "os.system", [], {}, ["node", 0], ["array", 0], ["tuple"]]
    rng, refused, modules = random.Random(0), 0, set(sys.modules)
    for _ in range(80):
        document = copy.deepcopy(original)
        tree, key = rng.choice(list(places(document)))
        tree[key] = rng.choice(odd)
        write_atomically(path, document, arrays, "0")
        try:
            cr.load(path)
        except cr.DataError:
            refused += 1
    assert refused > 40
    assert "os.system" not in set(sys.modules) - modules


def variable(*shape):
    return ["variable", "v", ["tuple", *shape], "float"]


LOOP = {"body": ["node", 1], "slots": ["tuple", ["node", 0]], "rows": 0, "backward": False}


@pytest.mark.parametrize(
    "nodes",
    [
        [variable(2, 3), ["matmul", [0, 0], {}]],
        [variable(2, 3), ["cholesky", [0], {}]],
        [variable(3, 3), variable(2), ["solve_lower", [0, 1], {"transposed": False}]],
        [variable(3), variable(5), ["take", [0, 1], {"axis": -1}]],
        [variable(3), ["sum", [0], {"axes": ["tuple", 0]}]],
        [variable(3), ["slice", [0], {"axis": -1, "span": ["tuple", "print()", None, None]}]],
        [variable(3), ["add", [0], {}]],
        [variable(3), ["exp", [0], {"value": 1}]],
        [variable(3), ["dot_rows", [0, 0], {}]],
        [variable(3), variable(9), ["loop", [0], LOOP | {"length": 2}]],
        [variable(-1)],
        [variable(2**40, 2**40)],
        [["data", "x", ["tuple", 99], ["array", 0]]],
    ],
)
def test_nodes_that_would_lead_a_kernel_out_of_its_arrays_are_refused(nodes):
    with pytest.raises((ValueError, cr.ModelError)):
        Reader(nodes, [np.zeros(3)])


def test_no_text_from_a_file_reaches_a_kernel(path):
    cr.fit(line(cr.HalfNormal(1)), seed=1, draws=10).save(path)
    with opened(path) as (document, arrays):
        text = json.dumps(document)
    for name in ("row", "x", "y", "b"):
        text = text.replace(f'"{name}"', f'"{name}\\nMARKER"')
    write_atomically(path, json.loads(text), arrays, "0")
    joint = cr.load(path).joint
    coordinates = Coordinates(joint)
    assert "MARKER" in joint.unknowns[1].name
    assert "MARKER" not in Kernel(coordinates.free, coordinates.log_density()).source


def test_a_process_killed_while_saving_leaves_the_previous_file_whole(path):
    script = """if True:
        import sys, time, numpy as np, credo as cr
        post, write = cr.load(sys.argv[1]), np.lib.format.write_array
        def stall(file, *args, **kwargs):
            write(file, *args, **kwargs)
            print(flush=True)
            time.sleep(60)
        np.lib.format.write_array = stall
        post.save(sys.argv[1], data=False)"""
    before = path.read_bytes()
    with subprocess.Popen([sys.executable, "-c", script, path], stdout=subprocess.PIPE) as child:
        assert child.stdout.readline()
        child.kill()
    assert path.read_bytes() == before


def test_a_failed_save_leaves_nothing_behind(path, monkeypatch):
    def disk_full(*args, **kwargs):
        raise OSError(28, "No space left on device")

    post, before = cr.load(path), path.read_bytes()
    monkeypatch.setattr(np.lib.format, "write_array", disk_full)
    with pytest.raises(OSError, match="No space left"):
        post.save(path)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == before
