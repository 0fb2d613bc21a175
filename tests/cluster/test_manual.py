"""The examples of docs/cluster.md, on real MongoDB and Slurm, with the stand-in as vasp_std."""

import shlex

from tests.support import manual, services

# A reader leaves qlaunch running, and watches `status`.
UNTIL_DONE = """--nlaunches infinite --sleep 1 >qlaunch.log 2>&1 &
trap "kill $!" EXIT
until ocdata status | grep -q 'Next: ocdata export-lmdb'; do sleep 2; done
"""


def test_from_nothing_to_an_export(site, slurm, tmp_path_factory):
    (site.folder / "potpaw_PBE.54").symlink_to(site.vasp.library)
    (programs := tmp_path_factory.mktemp("bin")).joinpath("vasp_std").symlink_to(
        *shlex.split(site.vasp.machine.vasp_command)
    )
    environment = site.environment | slurm | {"OCDATA_MONGO_PASSWORD": "secret"}
    environment["PATH"] += f":{programs}"
    with services.Mongo(tmp_path_factory.mktemp("mongo"), auth=True) as mongo:
        with mongo.client() as client:
            client.admin.command("createUser", "me", pwd="secret", roles=["readWriteAnyDatabase"])
        own = {
            "--host login1": f"--host 127.0.0.1 --port {mongo.port}",
            "--partition normal --account my-project --cores 12": "--partition test --cores 1",
            "module load vasp": f'export PATH="$PATH":{programs}',
            "--n 10 ": "--n 2 --max-atoms 40 --set rattle.frame_share=0.05 ",
            "--nlaunches infinite": UNTIL_DONE,
        }
        manual.follow("docs/cluster.md", site.folder, environment, own)
    assert site.is_complete() and site.is_complete("local")
    assert (site.folder / "campaign/lmdb/manifest.json").is_file()
