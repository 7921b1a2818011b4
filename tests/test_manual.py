"""The manual's Python runs, its commands parse, and the names, flags and files in it exist.

Each check takes a page's text, so that the last test can show it failing on a wrong page.
"""

import argparse
import importlib
import inspect
import re
import shlex
import shutil
import subprocess
from functools import cache, reduce
from pathlib import Path
from unittest import mock

import pytest
from fairseq import options
from fairseq.dataclass.configs import FairseqConfig
from omegaconf import OmegaConf

import fairseq_mmi_nat
from fairseq_mmi_nat.cli.main import COMMANDS, build_parser
from fairseq_mmi_nat.errors import UserError

fairseq_mmi_nat.register()

ROOT = Path(__file__).parents[1]
PAGE_PATTERNS = ("README.md", "docs/*.md", "benchmarks/README.md", "examples/*/README.md")
PAGES = [page for pattern in PAGE_PATTERNS for page in sorted(ROOT.glob(pattern))]
SCRIPTS = [*ROOT.glob("examples/**/*.sh"), *ROOT.glob("examples/*.sbatch")]
OTHERS_PROGRAMS = {"lmplz", "micromamba", "eflomal-align"}
OTHERS_FLAGS = {"--discount_fallback", "--src-embedding-copy"}  # of lmplz, and of a stock model
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
TRAINING = "DATA --task mmi --criterion mmi_joint --optimizer muon --lr-scheduler polynomial_decay"


def blocks(text, language):
    return [code for name, code in FENCE.findall(text) if name == language]


def prose(text):
    return FENCE.sub("", text)


def code_spans(text):
    return re.findall(r"`([^`]+)`", prose(text))


def each_page(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def pages_with(language):
    return [page for page in PAGES if blocks(page.read_text(), language)]


# Python blocks


@pytest.fixture
def models(tmp_path, frozen_graph, monkeypatch):
    """A working folder with the frozen models under the names that the manual uses."""
    shutil.copytree(frozen_graph, tmp_path / "runs/demo")
    for name in ("chats.mmi", "de-en.mmi"):
        shutil.copy(ROOT / "tests/frozen/packs/graph.mmi", tmp_path / name)
    monkeypatch.chdir(tmp_path)


def run_python(text):
    """A page's blocks share their variables, as they would in a reader's session."""
    variables = {}
    for code in blocks(text, "python"):
        exec(code, variables)


@each_page(pages_with("python"))
def test_the_python_runs(page, models):
    run_python(page.read_text())


# Shell blocks


def commands_of(code, folder):
    """The words of each command, as bash expands them. With no PATH, no program really runs."""
    bash, log = shutil.which("bash"), folder / "commands"
    log.write_text("")
    (folder / "RUN").mkdir(exist_ok=True)  # a block writes into it
    record = f'command_not_found_handle() {{ echo "${{*@Q}}" >>"{log}"; }}\n'
    # bash does not look a name with a slash up in PATH, so scripts become functions.
    for script in (script.relative_to(ROOT) for script in SCRIPTS):
        record += f'{script}() {{ command_not_found_handle {script} "$@"; }}\n'
    result = subprocess.run(
        [bash, "--norc", "-euc", record + code],
        cwd=folder,
        env={"PATH": str(folder / "nothing")},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return list(map(shlex.split, log.read_text().splitlines()))


def split_flags(words, known):
    """The leading words with the known flags, and the other flags. Each keeps its values."""
    kept, others = [], []
    side = kept
    for word in words:
        if re.match(r"--?[a-z]", word):
            side = kept if word.partition("=")[0] in known else others
        side.append(word)
    return kept, others


def parse_fairseq(get_parser, words):
    """Return fairseq's parser, once it has taken these words. A --user-dir need only exist."""
    words = list(words)
    if "--user-dir" in words:  # importing an example would register its models for other tests
        place = words.index("--user-dir")
        _, user_dir = words.pop(place), words.pop(place)
        assert (ROOT / user_dir / "__init__.py").exists(), f"no plugin {user_dir}"
    with mock.patch("sys.argv", ["fairseq"]):
        parser = get_parser()
        options.parse_args_and_arch(parser, words)
    return parser


def parse_training(flags, arch="mmi_dag_tiny"):
    return parse_fairseq(options.get_training_parser, [*TRAINING.split(), "--arch", arch, *flags])


def parse_generation(flags):
    return parse_fairseq(options.get_generation_parser, ["DATA", "--task", "mmi", *flags])


def subcommands(parser):
    return next((a.choices for a in parser._actions if a.nargs == argparse.PARSER), {})


def flags_of(parser):
    below = map(flags_of, subcommands(parser).values())
    return set(parser._option_string_actions).union(*below)


def check_mmi_nat(words):
    parser = build_parser(words[0])
    ours, others = split_flags(words, flags_of(parser))
    args = parser.parse_args(ours)
    epilog = subcommands(parser)[words[0]].epilog or ""
    if words[0] == "train":
        parse_training([*others, *args.dag_flags])
    elif others:
        assert "generation flags" in epilog, f"mmi-nat {words[0]} does not take {others}"
        parse_generation(others)


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][\w-]*\w(?![\w-])", text))


def check_script(path, words):
    """A script's source names its own flags. Some scripts hand the rest to `mmi-nat train`."""
    source = (ROOT / path).read_text()
    if path.endswith(".sbatch"):
        check_command(words)
    elif re.search(r"flags of mmi-nat train|recipe\.sh|wmt/run\.sh", source):
        _, passed_on = split_flags(words, flags_in(source) - flags_of(build_parser("train")))
        check_mmi_nat(["train", "--out", "RUN", *passed_on])
    else:
        _, unknown = split_flags(words, flags_in(source))
        assert not unknown, f"{path} does not take {unknown}"


def check_hydra(words):
    """A key that is overridden must be in the file, or in fairseq's defaults."""
    _, folder, _, name, *overrides = words
    config = OmegaConf.to_container(OmegaConf.load(ROOT / folder / f"{name}.yaml"))
    for override in overrides:
        group, key = override.partition("=")[0].split(".")
        assert key in config[group] or hasattr(getattr(FairseqConfig(), group), key), override


def check_make(words):
    assert re.search(rf"^{words[0]}:", (ROOT / "Makefile").read_text(), re.MULTILINE), words


def check_pip(words):
    for extras in re.findall(r"\.\[(.*?)\]", " ".join(words)):
        for extra in extras.split(","):
            assert f'"{extra}"' in (ROOT / "setup.py").read_text(), f"no extra {extra}"


def check_interpreter(words):
    if words[0] != "-":  # which reads a program from the block itself
        check_script(words[0], words[1:])


CHECKS = {
    "mmi-nat": check_mmi_nat,
    "fairseq-train": lambda words: parse_fairseq(options.get_training_parser, words),
    "fairseq-generate": lambda words: parse_fairseq(options.get_generation_parser, words),
    "fairseq-hydra-train": check_hydra,
    "python": check_interpreter,
    "bash": check_interpreter,
    "make": check_make,
    "pip": check_pip,
}


def check_command(words):
    program, *arguments = words
    if "/" in program:
        check_script(program, arguments)
    elif program not in OTHERS_PROGRAMS:
        assert program in CHECKS, f"no check knows the program {program}"
        CHECKS[program](arguments)


def check_shell(text):
    for code in blocks(text, "sh"):
        commands = commands_of(code, Path.cwd())
        assert commands, f"no command in {code}"
        for words in commands:
            print("checking", shlex.join(words))  # shown if it fails
            check_command(words)


@each_page(pages_with("sh"))
def test_the_commands_parse(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    check_shell(page.read_text())


# Flags, names, links and paths in the prose


@cache
def known_flags():
    parsers = [*map(build_parser, COMMANDS), parse_generation([])]
    parsers += [parse_training([], arch) for arch in ("mmi_dag", "mmi_nat", "mmi_ar", "mmi_critic")]
    parsers.append(options.get_interactive_generation_parser())
    scripts = [*SCRIPTS, *ROOT.glob("benchmarks/*.py")]
    named = flags_in(" ".join(script.read_text() for script in scripts))
    return named.union(OTHERS_FLAGS, {"--sentencepiece-model"}, *map(flags_of, parsers))


def check_flags(text):
    assert not flags_in(" ".join(code_spans(text))) - known_flags()


def check_names(text):
    """Under a module's heading, a list item names things with signatures, or begins with names."""
    sections = re.findall(r"^### `([\w.]+)`\n(.*?)(?=^#|\Z)", prose(text), re.MULTILINE | re.DOTALL)
    assert sections
    for module_name, section in sections:
        module = importlib.import_module(module_name)
        leading = re.findall(r"^- ((?:`[^`]+`(?:, | and )?)+)", section, re.MULTILINE)
        assert leading, module_name
        for name in re.findall(r"`([\w.]+)`", " ".join(leading)):
            reduce(getattr, name.split("."), module)
        for name, shown in re.findall(r"`([\w.]+)\(([^`]*)\)`", section):
            check_signature(reduce(getattr, name.split("."), module), shown.split(", "))


def check_signature(function, shown):
    """The parameters shown are the first ones, in their order."""
    parameters = inspect.signature(function).parameters.values()
    actual = [p.name for p in parameters if p.kind != p.VAR_KEYWORD and p.name != "self"]
    named = [name for name in shown if name and not name.startswith("**")]
    assert named == actual[: len(named)], function
    if shown[-1].startswith("**"):
        assert any(p.kind == p.VAR_KEYWORD for p in parameters), function


def anchors(text):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(text), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def check_links(text, folder=ROOT):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(text)):
        path, _, anchor = link.partition("#")
        assert (folder / path).exists(), link
        if anchor:
            assert anchor in anchors((folder / path).read_text() if path else text), link


def check_paths(text):
    """A path from the root must exist, and any other Python file must end some path."""
    folders = ("fairseq_mmi_nat", "tests", "examples", "benchmarks", "docs")
    for path in filter(re.compile(r"[\w./-]+").fullmatch, code_spans(text)):
        if "/" in path and path.split("/")[0] in folders:
            assert (ROOT / path).exists(), path
        elif path.endswith(".py") and not (ROOT / path).exists():
            assert any(any((ROOT / folder).rglob(path)) for folder in folders), path


@each_page(PAGES)
def test_the_flags_in_the_prose_exist(page):
    check_flags(page.read_text())


def test_the_guaranteed_names_import_with_their_signatures():
    check_names((ROOT / "docs/python.md").read_text())


@each_page([*PAGES, ROOT / "CHANGELOG.md"])
def test_the_links_resolve(page):
    check_links(page.read_text(), page.parent)


@each_page(PAGES)
def test_the_named_files_exist(page):
    check_paths(page.read_text())


def test_the_readme_links_every_page():
    readme = (ROOT / "README.md").read_text()
    assert not [page for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme]


def python(code):
    return f"```python\nimport fairseq_mmi_nat\n{code}\n```"


def shell(code):
    return f"```sh\n{code}\n```"


@pytest.mark.parametrize(
    ("check", "template", "right", "wrong"),
    [
        (run_python, python("fairseq_mmi_nat.load('chats.mmi', {}=2)"), "nbest", "n_best"),
        (check_shell, shell("{} chat"), "mmi-nat", "mmi_nat"),
        (check_shell, shell("mmi-nat {} RUN"), "counts", "count"),
        (check_shell, shell("mmi-nat lm RUN {} 3"), "--order", "--nbest"),
        (check_shell, shell("echo hi | mmi-nat decode {} 0.5"), "--mmi-lambda", "--mmi-weight"),
        (check_shell, shell("mmi-nat decode RUN --nbest {}"), "3", "three"),
        (check_shell, shell("mmi-nat train --out RUN {} 0.1"), "--dropout", "--drop-out"),
        (check_shell, shell("mmi-nat train --out R --dag-flags='{} 1'"), "--lr", "--rate"),
        (check_shell, shell(f"fairseq-train {TRAINING} --arch {{}}"), "mmi_ar", "mmi_rnn"),
        (check_shell, shell("fairseq-generate D --task mmi {}"), "--varied", "--diverse"),
        (check_shell, shell("examples/{}/run.sh --out RUN"), "wmt", "iwslt"),
        (check_shell, shell("examples/wmt/run.sh {} x"), "--corpus", "--scripts"),
        (check_shell, shell("python benchmarks/speed.py RUN {} 9"), "--lines", "--pairs"),
        (check_shell, shell("bash examples/slurm.sbatch mmi-nat train {} R"), "--out", "--run"),
        (check_shell, shell("make {}"), "test", "tests"),
        (check_shell, shell("pip install '.[{}]'"), "moses", "noses"),
        (
            check_shell,
            shell("fairseq-hydra-train --config-dir examples/hydra --config-name dag task.{}=D"),
            "data",
            "date",
        ),
        (check_flags, "Give `{} 3`.", "--length-beam", "--length-width"),
        (check_names, "### `fairseq_mmi_nat`\n- `load` and `{}`", "register", "unload"),
        (check_names, "### `fairseq_mmi_nat`\n- `load(path, {})`", "system", "name"),
        (check_links, "[It](docs/{}.md)", "method", "methods"),
        (check_links, "[It](docs/method.md#{})", "the-graph", "the-tree"),
        (check_paths, "`fairseq_mmi_nat/{}.py`", "errors", "faults"),
        (check_paths, "`cli/{}.py`", "main", "start"),
    ],
)
def test_each_check_fails_on_a_wrong_page(check, template, right, wrong, models):
    check(template.format(right))
    with pytest.raises((AssertionError, AttributeError, SystemExit, UserError)):
        check(template.format(wrong))
