"""Node, graph and link tasks: what a batch, a loss and a score are."""

from deepergnn.tasks.base import Task
from deepergnn.tasks.graph import GraphTask
from deepergnn.tasks.link import LinkTask
from deepergnn.tasks.node import NodeTask

__all__ = ["TASKS", "Task"]

TASKS: dict[str, type[Task]] = {"node": NodeTask, "graph": GraphTask, "link": LinkTask}
