"""A server on this machine that answers as the Materials Project does, in short pages."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlparse

from ase.build import bulk
from pymatgen.io.ase import AseAtomsAdaptor

KEY = "k" * 32


def entry(identity, element="Cu", **changes):
    structure = AseAtomsAdaptor.get_structure(bulk(element)).as_dict()
    energies = {"energy_above_hull": 0.0, "formation_energy_per_atom": 0.0}
    return {"material_id": identity, "structure": structure, **energies, **changes}


ENTRIES = [
    entry("mp-aaaaaaft", "Si"),
    entry("mp-30"),
    entry("mp-2", "Pd"),
    entry("mp-4", structure=None),
    entry("mp-5", energy_above_hull=None),
    entry("mp-6", "Li"),
    entry("mp-7", structure={"sites": 3}),
    entry("mp-126", "Pt"),
]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, server = urlparse(self.path), self.server
        query = {name: values[0] for name, values in parse_qs(url.query).items()}
        if url.path == "/heartbeat":
            status, body = 200, {"version": "1", "db_version": "2026.1", "access_controlled_batch_ids": []}
        elif self.headers["x-api-key"] != KEY:
            status, body = 401, {"message": f"Invalid key {self.headers['x-api-key']}"}
        else:
            server.queries.append(query)
            skip = int(query["_skip"])
            short_page = {"data": ENTRIES[skip : skip + 3], "meta": {"total_doc": len(ENTRIES)}}
            status, body = server.troubles[skip].pop() if server.troubles.get(skip) else (200, short_page)
        content = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.queries, server.troubles = [], {}
        server.address = f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
