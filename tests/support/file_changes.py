"""A workload that does seeded things to files. It is copied beside them, and needs only the standard library."""

import hashlib
import os
import random
import shutil
import stat
import subprocess

LARGE = 2**24 + 1  # more than a private copy takes of HOME in advance


def plant(work, home):
    for top in (work, home):
        for folder in ("data/train", "runs/1", ".cache/tool"):
            os.makedirs(f"{top}/{folder}")
            for name in ("a.txt", "b b,c.txt"):
                with open(f"{top}/{folder}/{name}", "w") as file:
                    file.write(f"{folder} {name}")
        with open(f"{top}/runs/best.ckpt", "w") as file:
            file.write("epoch 2000")
            file.truncate(LARGE)
        os.symlink("1", f"{top}/runs/latest")


def _is_link(path):
    """A stand-in counts as what it stands for."""
    return os.path.islink(path) and not os.readlink(path).startswith("/././")


def listed(top):
    """The folders and the other files that are the subject of this."""
    folders, files = [top], []
    for folder in folders:
        for name in sorted(os.listdir(folder)):
            path = f"{folder}/{name}"
            if name.endswith((".py", ".yml", ".json")) or name in ("__pycache__", "envbisect-out", "home"):
                continue
            (folders if os.path.isdir(path) and not _is_link(path) else files).append(path)
    return folders, files


def state(*tops):
    rows = []
    for top in tops:
        folders, files = listed(top)
        for path in folders[1:] + files:
            if _is_link(path):
                rows.append((path[len(top) :], os.readlink(path)))
                continue
            found, content = os.stat(path), b""
            if path in files:
                with open(path, "rb") as file:
                    content = file.read(200)
                    file.seek(max(0, found.st_size - 200))
                    content += file.read() + str(found.st_size).encode()
            rows.append((path[len(top) :], stat.S_IMODE(found.st_mode), content))
    return hashlib.sha256(repr(rows).encode()).hexdigest()


def _write(mode):
    def write(path, text):
        with open(path, mode) as file:
            file.write(text)

    return write


def _by_descriptor(path, _):
    descriptor = os.open(path, os.O_RDWR)
    os.ftruncate(descriptor, 3)
    os.fchmod(descriptor, 0o640)
    os.close(descriptor)


def _from_its_folder(path, _):
    descriptor = os.open(os.path.dirname(path) or ".", os.O_RDONLY)
    os.unlink(os.path.basename(path), dir_fd=descriptor)
    os.close(descriptor)


# What each does to something that is there and to a free name: in this process, and in a child.
OF_A_FILE = [
    (lambda _, new: _write("x")(new, "made"), 'printf made >"$2"'),
    (lambda old, _: _write("w")(old, "overwritten"), 'printf overwritten >"$1"'),
    (lambda old, _: _write("a")(old, "appended"), 'printf appended >>"$1"'),
    (os.replace, 'mv "$1" "$2"'),
    (lambda old, new: (os.link(old, new), _write("a")(new, "linked")), 'ln "$1" "$2" && printf linked >>"$2"'),
    (lambda old, _: os.chmod(old, 0o600), 'chmod 751 "$1"'),
    (lambda old, _: os.truncate(old, 2), 'truncate -s 1 "$1"'),
    (lambda old, _: os.utime(old, (1, 1)), 'touch -d 2001-01-01 "$1"'),
    (lambda old, _: os.unlink(old), 'rm "$1"'),
    (_by_descriptor, 'ln -s "$(realpath -s "$1")" "$2" && printf through >"$2" && rm "$2"'),
    (_from_its_folder, 'cp -r "$1" "$2" && printf copy >>"$2"'),
]
OF_A_FOLDER = [
    (lambda _, new: os.makedirs(f"{new}/deep"), 'mkdir "$2"'),
    (os.rename, 'mv "$1" "$2"'),
    (lambda old, _: shutil.rmtree(old), 'rm -r "$1"'),
    (lambda old, _: os.chmod(old, 0o750), 'cp -r "$1" "$2" && rm -f "$2"/*.txt'),
]


def change(seed, work, home, count=25, despite=()):
    """`despite` are the errors after which it goes on."""
    rng = random.Random(seed)
    for number in range(count):
        (folders, files), (more_folders, more_files) = listed(work), listed(home)
        files = [file for file in files + more_files if not _is_link(file)]
        inner = folders[1:] + more_folders[1:]
        of_a_file = bool(files) and (rng.random() < 0.75 or not inner)
        old = rng.choice(files if of_a_file else inner)
        outside = [folder for folder in folders + more_folders if not f"{folder}/".startswith(f"{old}/")]
        new = f"{rng.choice(outside)}/new-{number}"
        old, new = (os.path.relpath(path) if rng.random() < 0.5 else path for path in (old, new))
        here, in_a_child = rng.choice(OF_A_FILE if of_a_file else OF_A_FOLDER)
        try:
            here(old, new) if rng.random() < 0.6 else subprocess.run(
                ["sh", "-c", in_a_child, "-", old, new], check=True
            )
        except despite:
            continue
