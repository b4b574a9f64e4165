"""The mdsfs Python package, and its two ways of being installed."""

import ast
import shutil

import harness
from harness import PYTHON, ROOT, run

LIBRARY = {"MDSFS_LIBRARY": harness.BUILD / ".libs/libmds.so", "PYTHONPATH": ROOT / "src/python"}


def test_its_classes_stand_in_for_pytorchs(mount, torch_python, tmp_path):
    tree = harness.make_images(tmp_path / "data", per_class=30)
    cases = ROOT / "tests/system/python_package_cases.py"
    result = run(torch_python, cases, mount(tree).dir, tree, env=LIBRARY)
    assert len(result.stdout.split()) == cases.read_text().count("\ndef case_")
    assert "mdsfs:" not in result.stderr


def test_publish_and_stats_need_no_torch(mount, tmp_path):
    m = mount(harness.make_tree(tmp_path / "data", 10))
    script = """if True:
        import glob, sys, mdsfs
        print(mdsfs.publish(glob.glob("*/*")), len(mdsfs.stats(".")["schedules"]), "torch" in sys.modules)"""
    assert run(PYTHON, "-c", script, env=LIBRARY, cwd=m.dir).stdout == "10 1 False\n"


def test_python_3_8_can_import_it():
    """It can't subscript the standard classes, which linters check only in annotations."""
    for file in (ROOT / "src/python").rglob("*.py"):
        nodes = list(ast.walk(ast.parse(file.read_text(), feature_version=(3, 8))))
        imports = [node for node in nodes if isinstance(node, ast.ImportFrom) and node.module == "typing"]
        allowed = {name.name for node in imports for name in node.names}
        for base in (base for node in nodes if isinstance(node, ast.ClassDef) for base in node.bases):
            assert not isinstance(base, ast.Subscript) or ast.unparse(base.value) in allowed, file


def test_pip_installs_it_from_the_checkout(tmp_path):
    checkout = tmp_path / "checkout"
    for part in "src/python", "docs":
        shutil.copytree(ROOT / part, checkout / part)
    shutil.copy(ROOT / "pyproject.toml", checkout)
    options = "--no-index", "--no-build-isolation", "--no-cache-dir", "--target", tmp_path / "site"
    run(PYTHON, "-m", "pip", "install", *options, checkout)

    def files(package):
        return {path for path in harness.list_files(package) if "__pycache__" not in path}

    assert files(tmp_path / "site/mdsfs") == files(ROOT / "src/python/mdsfs")
    version = harness.mdsfs("--version").stdout.split()[1]
    assert (tmp_path / f"site/mdsfs-{version}.dist-info").is_dir()


def test_make_install_puts_it_on_the_prefixs_path(tmp_path):
    packages = tmp_path / ".local/share/mdsfs/python"
    shutil.copytree(ROOT / "src/python/mdsfs", packages / "mdsfs")
    env = {"HOME": tmp_path, "PYTHONUSERBASE": None, "PYTHONNOUSERSITE": None, "PYTHONPATH": None}
    run(PYTHON, ROOT / "src/python/path_file.py", "install", "", tmp_path / ".local", packages, env=env)
    assert run(PYTHON, "-c", "import mdsfs; print(mdsfs.__file__)", env=env).stdout.startswith(str(packages))
