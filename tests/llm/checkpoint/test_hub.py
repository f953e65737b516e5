"""Checkpoints on the Hub, which a server on the loopback interface plays."""

import hashlib
import http.server
import json
import logging
import threading
import traceback
import types

import pytest
from quantising_tool import DESCRIPTION, WEIGHTS, quantise
from tiny_checkpoints import change_json, write_checkpoint

from jax_ascend import llm

library = pytest.importorskip("huggingface_hub")
constants = pytest.importorskip("huggingface_hub.constants")
NAME, SMALL = "someone/tiny", {"num_hidden_layers": 1, "vocab_size": 2000}


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server.hub, self.path.partition("?")[0]
        file = hub.folder / path.rpartition("/")[2]
        if path.startswith(f"/api/models/{NAME}/tree/") and hub.listing != "absent":
            files = hub.folder.iterdir() if hub.listing == "whole" else []
            records = [{"type": "file", "path": f.name, "size": 1, "oid": "0"} for f in files]
            self.answer(200, json.dumps(records).encode())
        elif file.name in hub.statuses:
            self.answer(hub.statuses[file.name])
        elif not (path.startswith(f"/{NAME}/resolve/") and file.is_file()):
            self.answer(404)
        elif span := self.headers.get("range"):
            first, last = map(int, span.removeprefix("bytes=").split("-"))
            self.answer(206, file.read_bytes()[first : last + 1])
        else:
            hub.downloads += [path.partition("/resolve/")[2]] * (self.command == "GET")
            self.answer(200, file.read_bytes())

    do_HEAD = do_GET

    def answer(self, status, body=b""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("X-Repo-Commit", "a" * 40)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, tmp_path_factory, monkeypatch):
    """Serves `tmp_path` as `NAME`, and notes each download of a whole file."""
    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)

    def connect(credentials=""):
        endpoint = f"http://{credentials}127.0.0.1:{server.server_port}"
        template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(library.list_repo_files.__self__, "endpoint", endpoint)

    connect()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    for switch in ("IMPLICIT_TOKEN", "TELEMETRY"):
        monkeypatch.setattr(constants, f"HF_HUB_DISABLE_{switch}", True)
    server.hub = types.SimpleNamespace(
        folder=tmp_path,
        floats=write_checkpoint(tmp_path, **SMALL),
        listing="whole",
        statuses={},
        downloads=[],
        connect=connect,
        go_offline=lambda: monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True),
    )
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server.hub
    server.shutdown()
    server.server_close()


def starts(**options):
    return llm.check_model(NAME, soc="ascend950", **options).starts


@pytest.mark.parametrize("listing", ["whole", "absent", "empty"])
@pytest.mark.parametrize("weights", [None, WEIGHTS, "quant_model_weight_w8a8.safetensors"])
def test_a_check_downloads_no_weights(listing, weights, hub):
    hub.listing = listing
    if weights:
        quantise(hub.folder, hub.floats, {"": "W8A8"})
        change_json(hub.folder / DESCRIPTION, model_quant_type="W8A8")
        (hub.folder / WEIGHTS).rename(hub.folder / weights)
    assert starts()
    assert hub.downloads == ["main/config.json"] + [f"main/{DESCRIPTION}"] * bool(weights)


def test_a_float_model_in_the_cache_needs_no_connection(hub):
    assert llm.load_model(NAME, revision="v2").config.layers == 1
    assert hub.downloads == ["v2/config.json", "v2/model.safetensors"]
    hub.go_offline()
    assert llm.load_model(NAME, revision="v2").config.layers == 1
    assert starts(revision="v2")


@pytest.mark.parametrize("listing", ["whole", "absent"])
def test_a_forbidden_description_is_not_absent(listing, hub):
    quantise(hub.folder, hub.floats, {"": "W8A8"})
    hub.listing, hub.statuses[DESCRIPTION] = listing, 403
    with pytest.raises(OSError, match=rf"did not give its {DESCRIPTION} \(HTTP status 403\)"):
        starts()


@pytest.mark.parametrize("weights", [WEIGHTS, "model.safetensors"])
def test_a_description_out_of_reach_is_not_absent(weights, hub):
    quantise(hub.folder, hub.floats, {"": "W8A8"})
    (hub.folder / WEIGHTS).rename(hub.folder / weights)
    for filename in ("config.json", weights):
        library.hf_hub_download(NAME, filename)
    hub.go_offline()
    for call in (llm.check_model, llm.load_model):
        with pytest.raises(OSError, match=f"did not give its {DESCRIPTION}"):
            call(NAME)


def test_a_listed_index_that_the_hub_fails_to_give_is_not_absent(hub):
    (hub.folder / "model.safetensors.index.json").write_text("{}")
    hub.statuses["model.safetensors.index.json"] = 400
    with pytest.raises(OSError, match=r"did not give its model\.safetensors\.index\.json"):
        starts()


def test_a_wrong_name_or_revision_is_explained(hub):
    with pytest.raises(OSError, match=r"someone/else is no folder.*404"):
        llm.load_model("someone/else")
    with pytest.raises(ValueError, match="a folder, which has no revisions"):
        llm.load_model(hub.folder, revision="v2")


def test_a_download_that_is_cut_short_is_explained(hub, monkeypatch):
    def cut_short(*arguments):
        raise Exception("peer closed connection")  # As httpx's errors, it is no OSError.

    monkeypatch.setattr(library, "hf_hub_download", cut_short)
    with pytest.raises(OSError, match=r"config.json \(peer closed connection\).*try again"):
        llm.load_model(NAME)


@pytest.mark.parametrize("password", ["hunter2", "hunter2@x", "hunter2 x"])
@pytest.mark.parametrize("failure", [401, 403, 404, "offline"])
def test_no_error_or_log_shows_the_endpoints_credentials(password, failure, hub, caplog):
    caplog.set_level(logging.DEBUG)
    hub.connect(f"alice:{password}@")
    assert starts()
    if failure == "offline":
        hub.go_offline()
    hub.statuses["model.safetensors"] = failure
    with pytest.raises(OSError, match="the Hub did not give") as caught:
        starts()
    assert caught.value.__context__ is None
    assert "***@127.0.0.1" in caplog.text
    shown = caplog.text + "".join(traceback.format_exception(caught.value))
    assert "hunter2" not in shown
    assert "alice" not in shown
