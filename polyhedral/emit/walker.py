"""Goes through the loops of a schedule tree. A target says only how each kind of node becomes loop IR."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager

from polyevo.dsl.expr import Expr
from polyevo.polyhedral.emit.builder import Builder
from polyevo.polyhedral.schedule.isl_ast import CallNode, Code, ForNode, IfNode, MarkNode, TasksNode


class Walker(ABC):
    builder: Builder

    def walk(self, code: Code) -> None:
        for node in code:
            match node:
                case CallNode():
                    self.call(node)
                    continue
                case TasksNode():
                    scope = self.tasks(node)
                case ForNode():
                    scope = self.loop(node)
                case IfNode():
                    scope = self.when(node.condition)
                case MarkNode():
                    scope = self.mark(node.note)
            with scope:
                self.walk(node.body)
            if isinstance(node, IfNode) and node.otherwise:
                with self.builder.otherwise():
                    self.walk(node.otherwise)

    @abstractmethod
    def tasks(self, node: TasksNode) -> AbstractContextManager[None]: ...

    @abstractmethod
    def loop(self, node: ForNode) -> AbstractContextManager[None]: ...

    @abstractmethod
    def when(self, condition: Expr) -> AbstractContextManager[None]: ...

    @abstractmethod
    def mark(self, note: object) -> AbstractContextManager[None]: ...

    @abstractmethod
    def call(self, node: CallNode) -> None: ...
