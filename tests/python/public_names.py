"""Lists all that a program can be written against. Run it to renew tests/compatibility/public_names.txt."""

import dataclasses
import enum
import importlib
import inspect
import json
import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
PINNED = ROOT / "tests/compatibility/public_names.txt"


def output_of(*command, **kwargs):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True, **kwargs)
    return done.stdout + done.stderr


def declarations(node, scope):
    public = node.get("tagUsed") != "class"
    for child in node.get("inner", []):
        kind, name = child["kind"], f"{scope}::{child.get('name')}"
        if kind == "AccessSpecDecl":
            public = child["access"] == "public"
        if not public or "name" not in child or child.get("isImplicit") or child["name"] == "api":
            continue
        if kind in ("NamespaceDecl", "CXXRecordDecl", "EnumDecl"):
            yield from declarations(child, name)
        elif kind.endswith("TemplateDecl"):
            yield f"{name}: template"
        else:
            yield f"{name}: {child['type']['qualType']}"


def cpp_names():
    flags = ["-std=c++20", "-w", "-fsyntax-only", "-Xclang", "-ast-dump=json", "-Xclang", "-ast-dump-filter=hotforge"]
    text = output_of("clang++-22", *flags, "-I", ROOT / "include", "-x", "c++", ROOT / "include/hotforge/hotforge.h")
    for namespace in json.loads("[" + re.sub(r"^\}\s*^\{", "},{", text, flags=re.MULTILINE) + "]"):
        if namespace.get("name") == "hotforge":
            yield from declarations(namespace, "hotforge")


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    return inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])


def python_names():
    modules = ["hotforge", "hotforge.onnx", "hotforge.onnx.backend", "hotforge.onnx.errors"]
    for module in map(importlib.import_module, modules):
        for name in module.__all__:
            value = getattr(module, name)
            members = dict(vars(value)) if inspect.isclass(value) else {}
            if dataclasses.is_dataclass(value):
                members |= {field.name: None for field in dataclasses.fields(value)}
            elif isinstance(value, enum.EnumType):
                members = value.__members__
            elif inspect.isclass(value) and issubclass(value, Exception):
                yield f"{module.__name__}.{name}"
            else:
                yield f"{module.__name__}.{name}{signature(value)}"
            for member, inner in members.items():
                if not member.startswith("_"):
                    yield f"{module.__name__}.{name}.{member}{signature(inner) if callable(inner) else ''}"


def command_names():
    command = [sys.executable, "-m", "hotforge"]
    for name in re.findall(r"^  ([a-z]+)  ", output_of(*command, "--help"), re.MULTILINE):
        for flags, choices in re.findall(r"^  (-\S+)(?: \S*?\{(.*?)\})?", output_of(*command, name, "--help"), re.M):
            yield from (f"hotforge {name} {flag}" for flag in flags.split(","))
            yield from (f"hotforge {name} {flags.split(',')[-1]} {choice}" for choice in choices.split(",") if choice)
    warning = output_of(*command, "info", env=os.environ | {"HOTFORGE_UNKNOWN": "1"})
    yield from (f"HOTFORGE_{name}" for name in re.search(r"can come: (.*)", warning)[1].split(", "))


def public_names():
    return {*cpp_names(), *python_names(), *command_names()}


if __name__ == "__main__":
    PINNED.write_text("".join(f"{name}\n" for name in sorted(public_names())))
