"""Reads declarations of Metal and Foundation: ours with Clang, and Apple's from its metal-cpp headers.

Both readers give a dictionary. A method, such as "MTLBuffer -contents", has its result's type and then its arguments'.
A constant has its enum, that enum's integer type and its value. A struct has its fields.
"""

import json
import re
import subprocess

APPLES_ALIASES = {"bool": "BOOL", "NSErrorDomain": "NSString*"}


def plain(name):
    """One spelling for both sides, so that `const MTL::Buffer*` and `id<MTLBuffer>` are both `MTLBuffer*`."""
    name = re.sub(r"^id<(\w+)>", r"\1*", name.strip())
    name = re.sub(r"<.*>|\b(const|class|__autoreleasing)\b|::|\s", "", name)
    name = re.sub(r"^(String|UInteger|Integer|StringEncoding|ErrorDomain)\b", r"NS\1", name)
    return "id" if name in ("Item", "_Object*") else APPLES_ALIASES.get(name, name)


# ---- Ours


def children(node, kind):
    return [child for child in node.get("inner", []) if child["kind"] == kind]


def value_of(node):
    return int(node["value"]) if "value" in node else value_of(node["inner"][0])


def signature(result, node):
    return [plain(result), *(plain(argument["type"]["qualType"]) for argument in children(node, "ParmVarDecl"))]


def ours(clang, folder):
    options = ["-fsyntax-only", "-target", "arm64-apple-macos12", "-xobjective-c"]
    done = subprocess.run(
        [clang, *options, "-Xclang", "-ast-dump=json", "-I", folder, "-"],
        input="typedef unsigned long long uint64_t;\n#import <Metal/Metal.h>",
        capture_output=True,
        text=True,
        check=True,
    )
    nodes, found = json.loads(done.stdout)["inner"], {}
    for node, following in zip(nodes, [*nodes[1:], {}], strict=True):
        name = node.get("name") or following.get("name")  # a typedef follows its enum or struct
        for method in children(node, "ObjCMethodDecl"):  # those of properties too
            selector = ("-" if method["instance"] else "+") + method["name"]
            found[f"{name} {selector}"] = signature(method["returnType"]["qualType"], method)
        for constant in children(node, "EnumConstantDecl"):
            found[constant["name"]] = [name, node["fixedUnderlyingType"]["qualType"], value_of(constant)]
        if node["kind"] == "RecordDecl":
            found[name] = [(field["type"]["qualType"], field["name"]) for field in children(node, "FieldDecl")]
        if node["kind"] in ("FunctionDecl", "VarDecl"):
            found[name] = signature(node["type"]["qualType"].partition("(")[0], node)
    return found


# ---- Apple's

METHOD = re.compile(r"^_\w+_INLINE ([^\n(]+) (\w+::\w+)::\w+\(([^\n]*)\)(?: const)?\n\{\n([^\n]*)", re.MULTILINE)


def apples_methods(text, selectors):
    """Each is a C++ function of one line, which sends a selector to `this` or to a class."""
    for result, owner, arguments, body in METHOD.findall(text):
        if sent := re.search(r"\((this|\w+_CLS\(\w+\)), \w+_SEL\((\w+)\)", body):
            selector = ("-" if sent[1] == "this" else "+") + selectors[sent[2]]
            types = [re.sub(r"\w+$", "", argument) for argument in arguments.split(",") if argument]
            yield plain(owner), selector, [plain(name) for name in (result, *types)]


def apples(folder):
    paths = [path for path in sorted(folder.glob("[FM]*/*.hpp")) if not path.name.startswith(("MTL4", "MTLFX"))]
    text = "\n".join(path.read_text() for path in paths)
    selectors = dict(re.findall(r'_PRIVATE_DEF_SEL\((\w+),\s*"([\w:]+)"', text))
    parents = re.findall(r"^class (\w+) : public NS::Referencing<\w+, (\w+)>", text, re.MULTILINE)
    found = {}
    for owner, selector, types in apples_methods(text, selectors):
        heirs = [f"MTL{child}" for child, parent in parents if f"MTL{parent}" == owner]
        for name in (owner, *heirs):
            found.setdefault(f"{name} {selector}", types)
    for prefix, base, enum, body in re.findall(r"_(MTL|NS)_(?:ENUM|OPTIONS)\(([\w:]+), (\w+)\) ?\{([^}]*)", text):
        for name, value in re.findall(r"(\w+) = (\d+),", body):
            found[prefix + name] = [prefix + enum, plain(base), int(value)]
    for name, body in re.findall(r"^struct (\w+)\n\{(.*?)^\}", text, re.MULTILINE | re.DOTALL):
        found[f"MTL{name}"] = [(plain(kind), field) for kind, field in re.findall(r"([\w:]+) +(\w+);", body)]
    for result, name in re.findall(r'^extern "C" (\S+) +(\w+)\(\);', text, re.MULTILINE):
        found[name] = [plain(result)]
    return found
