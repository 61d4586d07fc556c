"""Code outside `t2t/tasks` asks a task, so that a new task needs no change there."""

import ast
from pathlib import Path

import t2t
from t2t.tasks.registry import TASKS
from t2t.tasks.task import Task

PACKAGE = Path(t2t.__file__).parent
TASK_CLASSES = {
    base.__name__ for task in TASKS for base in task.__mro__ if issubclass(base, Task)
} - {"Task"}


def classes_tested_in(source):
    """The classes that the source names in isinstance, issubclass, a case or a comparison."""
    tested = []
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Call(ast.Name("isinstance" | "issubclass"), [_, classes]):
                tested += ast.walk(classes)
            case ast.MatchClass(cls):
                tested.append(cls)
            case ast.Compare(left, _, others):
                tested += [left, *others]
    return {getattr(node, "id", None) or getattr(node, "attr", None) for node in tested}


def test_each_way_to_test_a_class_is_found():
    ways = [
        "isinstance(task, int | Translation)",
        "issubclass(kind, (int, translation.Translation))",
        "match task:\n case Translation(): pass",
        "type(task) is Translation",
    ]
    assert all(classes_tested_in(way) & TASK_CLASSES == {"Translation"} for way in ways)


def test_nothing_outside_the_tasks_tests_the_class_of_a_task():
    sources = {
        path: path.read_text("utf-8")
        for path in PACKAGE.rglob("*.py")
        if path.parent != PACKAGE / "tasks"
    }
    offenders = [
        path.relative_to(PACKAGE)
        for path, source in sources.items()
        if "t2t.tasks" in source and classes_tested_in(source) & TASK_CLASSES
    ]
    assert not offenders
