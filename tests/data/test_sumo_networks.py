"""A user's own road network."""

import gzip
import shutil

import numpy as np
import pytest

from common.data import store, sumo
from common.data.sumo import network
from common.data.sumo.demand import Settings
from common.errors import InputError

SETTINGS = Settings(30, 1.0, 1.0)


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    return network.build(np.random.default_rng(0), tmp_path_factory.mktemp("town")).read_bytes()


def logs_on(file, count=1):
    return list(sumo.read("town", file, (0,), count, SETTINGS))


def test_a_file_as_users_save_it_gives_the_same_traffic(town, tmp_path):
    (tmp_path / "plain.net.xml").write_bytes(town)
    (tmp_path / "saved.net.xml.gz").write_bytes(gzip.compress(b"\xef\xbb\xbf" + town.replace(b"\n", b"\r\n")))
    (plain,), (saved,) = logs_on(tmp_path / "plain.net.xml"), logs_on(tmp_path / "saved.net.xml.gz")
    assert plain.clean.sum() > 1000
    np.testing.assert_array_equal(plain.log.pose, saved.log.pose)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"", "It is empty"),
        (b"<net><edge", "not well-formed XML"),
        (b"\x1f\x8b\x08", "cannot be read"),
        (b"<routes/>", "root element is <routes>"),
        (b"<OpenDRIVE/>", "no roads"),
        (b"<net lefthand='true'><edge/></net>", "keeps left"),
        (b"<net><edge from='a'><lane/></edge></net>", "attribute 'shape' is missing"),
        (b"<net><edge from='a'><lane shape='0,0 300000,0'/></edge></net>", "300 km of lanes"),
    ],
)
def test_a_bad_file_is_told_why(tmp_path, text, message):
    (tmp_path / "bad.net.xml").write_bytes(text)
    with pytest.raises(InputError, match=message):
        logs_on(tmp_path / "bad.net.xml")


def test_towns_are_held_out_whole_and_a_bad_one_is_skipped(outside_data, tmp_path, capsys):
    folder, config = tmp_path / "towns", store.default_config()
    folder.mkdir()
    for name in ("Town01", "Town02"):
        shutil.copy(outside_data / f"data/opendrive/{name}.xodr.gz", folder)
    (folder / "broken.xodr").write_text("<OpenDRIVE>")
    config.path, config.cache_dir = str(folder), str(tmp_path / "cache")
    config.sumo.update(train_networks=1, validation_networks=0, test_networks=1, seconds=30)
    prepared = store.prepare(config)
    train, test = (prepared.index(split) for split in ("train", "test"))
    assert len(train.map) > 200 and len(test.map) > 200 and not set(train.map) & set(test.map)
    assert len(prepared.log(test.log[0]).signal_lanes)
    assert "broken.xodr" in capsys.readouterr().out
