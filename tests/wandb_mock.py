"""A minimal W&B server on loopback, which accepts runs, files and a dashboard."""

import gzip
import json
import threading
import time
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.runs = defaultdict(lambda: {"history": [], "summary": {}, "config": {}})
        self.uploads, self.views = {}, []
        self.delays = []
        """Seconds to wait before each of the next replies that create a run."""
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def describe_run(self, name):
        if (run := self.runs.get(name)) is None:
            return None
        return {
            "id": name,
            "name": name,
            "config": json.dumps(run["config"]),
            "summaryMetrics": json.dumps(run["summary"]),
            "historyLineCount": len(run["history"]),
            "historyTail": json.dumps(list(map(json.dumps, run["history"][-1:]))),
            "eventsLineCount": 0,
            "eventsTail": "[]",
            "logLineCount": 0,
            "wandbConfig": json.dumps({"t": 1}),
        }

    def answer(self, query, variables):
        entity = {"id": "e", "name": variables.get("entity") or "me"}
        project = {"id": "p", "name": variables.get("project") or "kanlab", "entity": entity}
        if "RunResumeStatus" in query:
            return {"model": project | {"bucket": self.describe_run(variables["name"])}}
        if "upsertBucket" in query:
            time.sleep(self.delays.pop() if self.delays else 0)
            name = variables.get("name") or variables["id"]
            problem_data = {key: value for key, value in variables.items() if value is not None}
            self.runs[name].update(
                problem_data
                | {
                    "config": json.loads(problem_data.get("config", "{}"))
                    or self.runs[name]["config"]
                }
            )
            bucket = {"id": name, "name": name, "displayName": name, "project": project}
            return {"upsertBucket": {"bucket": bucket, "inserted": True}}
        if "createRunFiles" in query:
            files = [
                {"name": name, "uploadUrl": f"{self.url}/files/{name}"}
                for name in variables["files"]
            ]
            return {"createRunFiles": {"runID": "r", "uploadHeaders": [], "files": files}}
        if "upsertView" in query:
            self.views.append(json.loads(variables["spec"]))
            return {
                "upsertView": {"view": {"id": "v", "name": variables["name"]}, "inserted": True}
            }
        viewer = {
            "id": "u",
            "entity": "me",
            "username": "me",
            "flags": "{}",
            "teams": {"edges": []},
        }
        return {"viewer": viewer, "serverInfo": {"features": []}}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _body(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        return gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body

    def _reply(self, content):
        body = json.dumps(content).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_PUT(self):
        self.server.uploads[self.path.removeprefix("/files/")] = self._body()
        self._reply({})

    def do_POST(self):
        body = self._body()
        if self.path.endswith("/graphql"):
            request = json.loads(body)
            return self._reply(
                {"data": self.server.answer(request["query"], request.get("variables") or {})}
            )
        if self.path.endswith("/file_stream"):
            run = self.server.runs[self.path.split("/")[-2]]
            files = json.loads(body).get("files", {})
            run["history"] += map(
                json.loads, files.get("wandb-history.jsonl", {}).get("content", [])
            )
            for line in files.get("wandb-summary.json", {}).get("content", []):
                run["summary"] = json.loads(line)
        return self._reply({})
