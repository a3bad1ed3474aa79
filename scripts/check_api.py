#!/usr/bin/env python3
"""Fails if the library has lost or changed anything of its released public API.

The API is listed from rustdoc's JSON, one promise on each line. Every line of
`.ci/released-api.txt` must still be there. Besides items, signatures and trait implementations,
there are lines for what an addition would break: the variants of an exhaustive enum, the fields of
a struct that users can write out, and the items that a trait requires.

At a release, `scripts/check_api.py --list > .ci/released-api.txt` records the new promise.
"""

import json
import os
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

RELEASED = Path(__file__).resolve().parent.parent / ".ci/released-api.txt"
# The compiler implements these, and no stable program can name them.
UNSTABLE_TRAITS = {"Freeze", "UnsafeUnpin", "StructuralPartialEq", "TrivialClone"}

Json = dict[str, Any]


def document() -> Json:
    """Rustdoc's JSON for the crate in the current folder, with the features that add items."""
    with tempfile.TemporaryDirectory() as folder:
        # The format is unstable. Allowing that for Cargo too would rebuild the dependencies.
        wrapper = Path(folder, "rustdoc")
        wrapper.write_text('#!/bin/sh\nRUSTC_BOOTSTRAP=1 exec rustdoc "$@"\n')
        wrapper.chmod(0o755)
        cargo = "cargo rustdoc --locked --quiet --lib --no-default-features --features python"
        rustdoc = "-Zunstable-options --output-format json --cap-lints allow"
        command = [*cargo.split(), "--", *rustdoc.split()]
        subprocess.run(command, env={**os.environ, "RUSTDOC": str(wrapper)}, check=True)
    path = Path(os.environ.get("CARGO_TARGET_DIR", "target"), "doc/hlostream.json")
    crate: Json = json.loads(path.read_text())
    path.unlink()
    return crate


def split(tagged: Json | str) -> tuple[str, Any]:
    """The name and the contents of an enum's variant, as serde writes it."""
    return (tagged, None) if isinstance(tagged, str) else next(iter(tagged.items()))


def enclosed(opening: str, parts: Iterable[str], closing: str = "") -> str:
    """A list between two marks, or nothing if it is empty."""
    text = ", ".join(parts)
    return f"{opening}{text}{closing}" if text else ""


class Api:
    """Writes out a crate's public items. Types have their public paths, not their modules'."""

    def __init__(self, crate: Json) -> None:
        self.crate = crate
        self.exports = sorted(self.walk(self.item(crate["root"]), ""), key=lambda each: each[0])
        self.public_paths = {item["id"]: path for path, item in reversed(self.exports)}

    def item(self, number: int) -> Json:
        item: Json = self.crate["index"][str(number)]
        return item

    def walk(self, module: Json, prefix: str) -> Iterator[tuple[str, Json]]:
        for item in map(self.item, module["inner"]["module"]["items"]):
            name = item["name"]
            if use := item["inner"].get("use"):
                if use["is_glob"]:
                    sys.exit(f"cannot list the glob export {use['source']}::*")
                name = use["name"]
                if self.crate["index"].get(str(use["id"]), {}).get("crate_id") == 0:
                    item = self.item(use["id"])
            yield prefix + name, item
            if "module" in item["inner"]:
                yield from self.walk(item, f"{prefix}{name}::")

    def path(self, path: Json) -> str:
        name: str | None = self.public_paths.get(path["id"])
        if name is None:
            crate, *_, last = self.crate["paths"][str(path["id"])]["path"]
            is_standard = crate in ("core", "alloc", "std")
            name = f"{'std' if is_standard else crate}::{last}"
        return name + self.arguments(path["args"])

    def arguments(self, arguments: Json | None) -> str:
        match split(arguments or "none"):
            case "parenthesized", call:
                return f"({', '.join(map(self.type, call['inputs']))}){self.output(call)}"
            case "angle_bracketed", both:
                parts = [self.argument(each) for each in both["args"]]
                for constraint in both["constraints"]:
                    kind, bound = split(constraint["binding"])
                    text = self.argument(bound) if kind == "equality" else self.bounds(bound)
                    parts.append(f"{constraint['name']} = {text}")
                return enclosed("<", parts, ">")
        return ""

    def argument(self, argument: Json) -> str:
        kind, value = split(argument)
        if kind == "type":
            return self.type(value)
        return str(value if kind == "lifetime" else value["expr"])

    def output(self, signature: Json) -> str:
        return f" -> {self.type(signature['output'])}" if signature["output"] else ""

    def bounds(self, bounds: list[Json]) -> str:
        def text(bound: Json) -> str:
            match split(bound):
                case "trait_bound", trait:
                    mark = "?" if trait["modifier"] == "maybe" else ""
                    return mark + self.path(trait["trait"])
                case "use", captured:
                    return f"use<{', '.join(split(each)[1] for each in captured)}>"
            return str(bound["outlives"])

        return " + ".join(sorted(map(text, bounds)))

    def type(self, given: Json) -> str:
        match split(given):
            case "resolved_path", path:
                return self.path(path)
            case "generic" | "primitive", name:
                return str(name)
            case "tuple", parts:
                return f"({', '.join(map(self.type, parts))})"
            case "slice", element:
                return f"[{self.type(element)}]"
            case "array", array:
                return f"[{self.type(array['type'])}; {array['len']}]"
            case "borrowed_ref" | "raw_pointer" as kind, pointer:
                mark = "&" if kind == "borrowed_ref" else "*"
                lifetime = f"{pointer['lifetime']} " if pointer.get("lifetime") else ""
                mutable = "mut " * pointer["is_mutable"]
                return f"{mark}{lifetime}{mutable}{self.type(pointer['type'])}"
            case "impl_trait", bounds:
                return f"impl {self.bounds(bounds)}"
            case "dyn_trait", dynamic:
                parts = sorted(self.path(each["trait"]) for each in dynamic["traits"])
                return "dyn " + " + ".join(filter(None, [*parts, dynamic["lifetime"]]))
            case "function_pointer", pointer:
                return "fn" + self.signature(pointer["sig"])
            case "qualified_path", path:
                return f"{self.type(path['self_type'])}::{path['name']}"
        sys.exit(f"cannot write the type {given}")

    def signature(self, signature: Json) -> str:
        inputs = ("self: " * (name == "self") + self.type(of) for name, of in signature["inputs"])
        return f"({', '.join(inputs)}){self.output(signature)}"

    def generics(self, generics: Json) -> str:
        parts = []
        for parameter in generics["params"]:
            kind, details = split(parameter["kind"])
            if kind != "type":
                parts.append(parameter["name"])
            elif not details["is_synthetic"]:
                bounds = enclosed(": ", filter(None, [self.bounds(details["bounds"])]))
                default = f" = {self.type(details['default'])}" if details["default"] else ""
                parts.append(parameter["name"] + bounds + default)
        for predicate in generics["where_predicates"]:
            if bound := predicate.get("bound_predicate"):
                parts.append(f"where {self.type(bound['type'])}: {self.bounds(bound['bounds'])}")
        return enclosed("<", parts, ">")

    def fields(self, path: str, item: Json, kind: Json) -> Iterator[str]:
        """The lines for the fields of a struct or of a variant."""
        form, details = split(kind)
        numbers = (details if form == "tuple" else details["fields"]) if details else []
        fields = [self.item(number) for number in numbers if number is not None]
        for field in fields:
            yield f"field {path}.{field['name']}: {self.type(field['inner']['struct_field'])}"
        has_private = None in numbers or (
            form != "tuple" and details and details["has_stripped_fields"]
        )
        if not has_private and "non_exhaustive" not in item["attrs"]:
            yield f"all fields of {path}: {{{', '.join(sorted(each['name'] for each in fields))}}}"

    def implementation(self, details: Json) -> Iterator[str]:
        trait = details["trait"]
        if details["blanket_impl"] or details["is_negative"]:
            return
        subject = self.type(details["for"])
        generics = self.generics(details["generics"])
        members = list(map(self.item, details["items"]))
        if trait is None:
            for member in members:
                owner = f"(impl{generics} {subject})" if generics else subject
                yield from self.lines(f"{owner}::{member['name']}", member)
        elif trait["path"].split("::")[-1] not in UNSTABLE_TRAITS:
            types = [(each["name"], each["inner"].get("assoc_type")) for each in members]
            chosen = (f"{name} = {self.type(of['type'])}" for name, of in types if of)
            yield f"impl{generics} {self.path(trait)} for {subject}{enclosed(' with ', chosen)}"

    def trait(self, path: str, details: Json) -> Iterator[str]:
        unsafe = "unsafe " * details["is_unsafe"]
        bounds = enclosed(": ", filter(None, [self.bounds(details["bounds"])]))
        yield f"{unsafe}trait {path}{self.generics(details['generics'])}{bounds}"
        if details["is_dyn_compatible"]:
            yield f"dyn {path}"
        required = []
        for member in map(self.item, details["items"]):
            yield from self.lines(f"{path}::{member['name']}", member)
            kind, inner = split(member["inner"])
            default = {"function": "has_body", "assoc_type": "type", "assoc_const": "value"}[kind]
            if not inner[default]:
                required.append(member["name"])
        yield f"all that {path} requires: {{{', '.join(sorted(required))}}}"

    def lines(self, path: str, item: Json) -> Iterator[str]:
        kind, details = split(item["inner"])
        match kind:
            case "function":
                header = details["header"]
                words = "".join(f"{word} " * header[f"is_{word}"] for word in ("async", "unsafe"))
                signature = self.generics(details["generics"]) + self.signature(details["sig"])
                yield f"{words}fn {path}{signature}"
                if header["is_const"]:
                    yield f"const fn {path}"
            case "struct":
                yield f"struct {path}{self.generics(details['generics'])}"
                yield from self.fields(path, item, details["kind"])
            case "enum":
                yield f"enum {path}{self.generics(details['generics'])}"
                variants = list(map(self.item, details["variants"]))
                for variant in variants:
                    name = f"{path}::{variant['name']}"
                    form = variant["inner"]["variant"]["kind"]
                    yield f"{split(form)[0]} variant {name}"
                    if form != "plain":
                        yield from self.fields(name, variant, form)
                if "non_exhaustive" not in item["attrs"]:
                    yield f"all variants of {path}: {{{', '.join(v['name'] for v in variants)}}}"
            case "trait":
                yield from self.trait(path, details)
            case "constant" | "static" | "assoc_const":
                yield f"const {path}: {self.type(details['type'])}"
            case "type_alias":
                generics = self.generics(details["generics"])
                yield f"type {path}{generics} = {self.type(details['type'])}"
            case "assoc_type":
                yield f"type {path}: {self.bounds(details['bounds'])}"
            case _:
                yield f"{kind} {path}"
        if kind in ("struct", "enum", "trait"):
            for number in details["implementations" if kind == "trait" else "impls"]:
                yield from self.implementation(self.item(number)["inner"]["impl"])


def present_api() -> set[str]:
    api = Api(document())
    lines = {line for path, item in api.exports for line in api.lines(path, item)}
    features = tomllib.loads(Path("Cargo.toml").read_text())["features"]
    lines |= {f"feature {name}" for name in features}
    return lines | {f"default feature {name}" for name in features["default"]}


def main() -> None:
    if sys.argv[1:] not in ([], ["--list"]):
        sys.exit(__doc__)
    present = present_api()
    if sys.argv[1:]:
        print("\n".join(sorted(present)))
        return
    released = [line for line in RELEASED.read_text().splitlines() if not line.startswith("#")]
    if broken := [line for line in released if line not in present]:
        sys.exit("\n  ".join(["These parts of the API are gone or have changed:", *broken]))
    print(f"All {len(released)} promises of the released API hold.")


if __name__ == "__main__":
    main()
