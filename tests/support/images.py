"""Builds Docker images and SIF files."""

import io
import subprocess
import tarfile


def build(client, tag, dockerfile, prefix=None):
    context = io.BytesIO()
    with tarfile.open(fileobj=context, mode="w") as archive:
        member = tarfile.TarInfo("Dockerfile")
        member.size = len(dockerfile)
        archive.addfile(member, io.BytesIO(dockerfile.encode()))
        if prefix:
            archive.add(prefix, "env")
    context.seek(0)
    client.images.build(fileobj=context, custom_context=True, tag=tag, network_mode="none", rm=True)


def to_sif(desk, name):
    command = [
        "apptainer",
        "--silent",
        "build",
        "--mksquashfs-args",
        "-noD -noF",
        f"{name.replace(':', '-')}.sif",
        f"docker-daemon:{name}",
    ]
    subprocess.run(command, cwd=desk.folder, check=True)
    return command[-2]
