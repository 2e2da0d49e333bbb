"""Where the code branches on the system, each branch is taken here by pretending."""

import os
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from regraft import flags, storage
from regraft.data.cache import RowStore
from regraft.runtime import allocator, launch, openmp


def test_on_windows_a_file_replaced_by_one_of_the_same_size_and_time_is_new(monkeypatch):
    def stat(path):
        status = os.stat(path)
        kept = {name: getattr(status, name) for name in ("st_size", "st_ino")}
        return SimpleNamespace(**kept, st_mtime_ns=1, st_ctime_ns=1)  # the time of creation

    monkeypatch.setattr(storage, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(storage, "os", SimpleNamespace(stat=stat, path=os.path))
    for name in "ab":
        Path(name).write_text(name)

    before = storage.file_identity("a")
    assert storage.file_identity("a") == before
    Path("b").replace("a")
    assert storage.file_identity("a") != before


def test_a_damaged_shard_is_deleted_where_open_files_cannot_be(monkeypatch):
    def unlink(path, missing_ok=False, real=Path.unlink):
        if str(path.resolve()) in [file.path for file in psutil.Process().open_files()]:
            raise PermissionError(13, "The file is being used by another process")
        real(path, missing_ok)

    monkeypatch.setattr(Path, "unlink", unlink)
    store = RowStore("features", "any", np.uint8, (4,))
    with store.writing(1) as writer:
        writer.add(b"a" * 32, np.ones(4, np.uint8))
    (shard,) = store.folder.iterdir()
    shard.write_bytes(b"\0" + shard.read_bytes()[1:])

    assert store.find(np.array([b"a" * 32])).take()[1].tolist() == [0]
    assert not shard.exists()


@pytest.mark.parametrize(("system", "typed"), [("nt", '"my run"'), ("posix", "'my run'")])
def test_a_suggested_command_is_quoted_for_the_systems_shell(monkeypatch, system, typed):
    monkeypatch.setattr(flags, "os", SimpleNamespace(name=system))
    assert flags.quoted("my run") == typed


@pytest.mark.parametrize(("system", "interface"), [("darwin", "lo0"), ("linux", "lo")])
def test_processes_meet_on_the_systems_loopback(monkeypatch, system, interface):
    monkeypatch.setattr(sys, "platform", system)
    assert runpy.run_path(launch.__file__)["_LOOPBACK"] == interface


@pytest.mark.parametrize(("library", "calls"), [("glibc", 2), ("", 0)])
def test_only_glibcs_allocator_is_tuned(monkeypatch, library, calls):
    made = []
    libc = SimpleNamespace(mallopt=lambda *arguments: made.append(arguments))
    monkeypatch.setattr(allocator, "platform", SimpleNamespace(libc_ver=lambda: (library, "")))
    monkeypatch.setattr(allocator, "ctypes", SimpleNamespace(CDLL=lambda name: libc))
    allocator.keep_freed_memory.__wrapped__()
    assert len(made) == calls


@pytest.mark.parametrize("own", [{"OMP_WAIT_POLICY": "ACTIVE"}, {"GOMP_SPINCOUNT": "7"}, {}])
def test_threads_spin_briefly_unless_the_user_says_otherwise(monkeypatch, own):
    monkeypatch.setattr(openmp, "os", SimpleNamespace(environ=(settings := dict(own))))
    openmp.spin_briefly()
    assert settings.items() >= own.items()
    assert ("KMP_BLOCKTIME" in settings) == ("OMP_WAIT_POLICY" not in own)


def test_the_command_draws_under_a_notebook_whose_backend_is_not_installed(exported_file, photos):
    command = [sys.executable, "-m", "regraft", "predict", exported_file, photos / "test" / "red"]
    subprocess.check_output([*command, "--plot", "a.png"], env=os.environ | {"MPLBACKEND": "colab"})
    assert Path("a.png").is_file()
