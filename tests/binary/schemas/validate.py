"""Judges cases by one of our schemas: validate.py openapi|compose FILE, where FILE has {schema, cases}."""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from jsonschema import Draft7Validator, Draft202012Validator
from jsonschema.exceptions import best_match
from ruamel.yaml import YAML

Json = dict[str, Any]


def judge_files(schema: Json, files: list[str]) -> list[str | None]:
    """The complaint about each file, if there is one."""
    Draft7Validator.check_schema(schema)
    validator, yaml = Draft7Validator(schema), YAML(typ="safe", pure=True)

    def complaint(text: str) -> str | None:
        # JSON is YAML too, and much faster to read as JSON.
        value = json.loads(text) if text.startswith("{") else yaml.load(text)
        error = best_match(validator.iter_errors(value))
        return f"{error.json_path}: {error.message}" if error else None

    return [complaint(text) for text in files]


def close(schema: Any) -> None:
    """Forbids the fields that are not described, which the description leaves room for."""
    if isinstance(schema, dict):
        if schema.get("type") == "object" and "properties" in schema:
            schema.setdefault("additionalProperties", False)
        schema = list(schema.values())
    if isinstance(schema, list):
        for inner in schema:
            close(inner)


class Description:
    def __init__(self, document: Json) -> None:
        self.paths: Json = document["paths"]
        self.components: Json = document["components"]
        close(self.components["schemas"])

    def operation(self, method: str, path: str) -> tuple[Json, dict[str, str]]:
        """With the values of the path's parameters."""
        for template, operations in self.paths.items():
            found = re.fullmatch(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", template), path)
            if found and method.lower() in operations:
                return operations[method.lower()], found.groupdict()
        raise LookupError(f"{method} {path} is not described")

    def misfits(self, schema: Json | bool, value: Any) -> Iterator[str]:
        whole = {"allOf": [schema], "components": self.components}
        validator = Draft202012Validator(whole, format_checker=Draft202012Validator.FORMAT_CHECKER)
        return (f"{error.json_path}: {error.message}" for error in validator.iter_errors(value))

    def faults_of_request(self, operation: Json, given: dict[str, str], body: str | None) -> Iterator[str]:
        parameters = {one["name"]: one["schema"] for one in operation.get("parameters", [])}
        for name, text in given.items():
            if name not in parameters:
                yield f"the parameter {name} is not described"
            elif any(self.misfits(parameters[name], text)):
                yield from self.misfits(parameters[name], json.loads(text))
        described = operation.get("requestBody", {})
        if body is None:
            if described.get("required"):
                yield "it needs no body"
        elif "application/json" in described["content"]:
            yield from self.misfits(described["content"]["application/json"]["schema"], json.loads(body))

    def faults_of_answer(self, operation: Json, exchange: Json) -> Iterator[str]:
        answer = operation["responses"].get(str(exchange["status"]))
        if answer is None:
            yield "the status is not described"
            return
        if "$ref" in answer:
            answer = self.components["responses"][answer["$ref"].rsplit("/", 1)[1]]
        content = {kind.split(";")[0]: one for kind, one in answer.get("content", {}).items()}
        kind = exchange["type"].split(";")[0]
        if exchange["method"] == "HEAD":
            return
        if kind not in content:
            yield f"the type {kind!r} is not described"
        elif kind.endswith("json"):
            for line in exchange["body"].split("\n") if kind.endswith("ndjson") else [exchange["body"]]:
                yield from self.misfits(content[kind]["schema"], json.loads(line)) if line else ()


def judge_exchanges(document: Json, exchanges: list[Json]) -> Json:
    # It takes a second to load.
    from openapi_spec_validator import OpenAPIV31SpecValidator

    OpenAPIV31SpecValidator(document).validate()
    description, faults = Description(document), []
    unseen = {one["operationId"] for operations in description.paths.values() for one in operations.values()}
    for exchange in exchanges:
        url = urlsplit(exchange["target"])
        operation, given = description.operation(exchange["method"], url.path)
        found = list(description.faults_of_answer(operation, exchange))
        if exchange["status"] == 200:
            unseen.discard(operation["operationId"])
            found += description.faults_of_request(operation, given | dict(parse_qsl(url.query)), exchange["sent"])
        faults += [f"{exchange['method']} {exchange['target']}, {exchange['status']}: {fault}" for fault in found]
    return {"faults": faults, "unseen": sorted(unseen)}


if __name__ == "__main__":
    asked = json.loads(Path(sys.argv[2]).read_text(encoding="utf-8"))
    judge = {"openapi": judge_exchanges, "compose": judge_files}[sys.argv[1]]
    json.dump(judge(asked["schema"], asked["cases"]), sys.stdout)
