"""The gRPC API. When a client's deadline passes or it leaves, gRPC cancels the handler, and so its step."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable
from time import perf_counter
from typing import Any, TypeAlias

import grpc
from google.protobuf.message import DecodeError
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from graphexec.errors import (
    CancelledError,
    DeadlineExceededError,
    FailedPreconditionError,
    InvalidArgumentError,
    OpError,
    PermissionDeniedError,
)
from graphexec.graph import proto
from graphexec.serve import config, prediction
from graphexec.serve.admission import Ticket
from graphexec.serve.options import Listening
from graphexec.serve.repository import Repository
from graphexec.serve.status import OK, message_of, status_of
from graphexec.serve.version import Version

log = logging.getLogger(__name__)

_Context: TypeAlias = "grpc.aio.ServicerContext[bytes, bytes]"
_Answer: TypeAlias = Callable[[bytes, _Context], Awaitable[proto.Message]]
_Method: TypeAlias = Callable[[Version, proto.Message, Ticket], Awaitable[proto.Message]]

_PREDICTION_METHODS: dict[str, tuple[str, _Method]] = {
    "Predict": ("PredictRequest", prediction.predict),
    "Classify": ("ExampleRequest", prediction.classify),
    "Regress": ("ExampleRequest", prediction.regress),
    "MultiInference": ("MultiInferenceRequest", prediction.multi_inference),
    "GetModelMetadata": ("GetModelMetadataRequest", prediction.metadata),
}
_SERVICES = ("PredictionService", "ModelService")


class GrpcServer:
    def __init__(self, repository: Repository, listening: Listening) -> None:
        self._repository, self._listening = repository, listening
        self._credentials = _credentials(listening.ssl_config_file) if listening.ssl_config_file else None
        self._health = health.aio.HealthServicer()
        self._server = grpc.aio.server(
            options=_channel_options(listening, repository.options.max_request_bytes),
            # A handler sees a request only once it has all come. This bounds those on their way.
            maximum_concurrent_rpcs=2 * repository.options.max_pending_requests + 16,
        )
        predicting = {name: self._prediction(name, *each) for name, each in _PREDICTION_METHODS.items()}
        managing: dict[str, _Answer] = {
            "GetModelStatus": self._status,
            "HandleReloadConfigRequest": self._reload,
        }
        for service, methods in zip(_SERVICES, (predicting, managing), strict=True):
            handlers = {name: _handler(name, method) for name, method in methods.items()}
            generic = grpc.method_handlers_generic_handler(f"tensorflow.serving.{service}", handlers)
            self._server.add_generic_rpc_handlers([generic])
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)

    async def start(self) -> None:
        listening = self._listening
        if listening.port:
            self._listen(listening.address(listening.port))
        if listening.grpc_socket_path:
            self._listen(f"unix:{listening.grpc_socket_path}")
        await self.report_health()
        await self._server.start()

    def _listen(self, address: str) -> None:
        try:
            if self._credentials is None:
                self._server.add_insecure_port(address)
            else:
                self._server.add_secure_port(address, self._credentials)
        except RuntimeError:
            advice = "; check the key and the certificate" if self._credentials else ""
            raise FailedPreconditionError(f"gRPC cannot listen on {address}{advice}") from None

    async def report_health(self) -> None:
        states = health_pb2.HealthCheckResponse
        for name in ("", *_SERVICES, *(f"tensorflow.serving.{service}" for service in _SERVICES)):
            await self._health.set(name, states.SERVING if self._repository.is_ready else states.NOT_SERVING)

    async def stop(self, grace: float) -> None:
        await self._health.enter_graceful_shutdown()
        await self._server.stop(grace)

    def _prediction(self, api: str, kind: str, method: _Method) -> _Answer:
        repository = self._repository

        async def answer(content: bytes, context: _Context) -> proto.Message:
            start, name, status = perf_counter(), "", OK
            try:
                request = _parse(kind, content)
                name, number, label = _asked_for(request)
                with Ticket(repository.admission) as ticket:
                    ticket.version = version = repository.find(name, number, label)
                    ticket.hold(2 * len(content))  # The bytes, and the message.
                    return await method(version, request, ticket)
            except asyncio.CancelledError:
                is_late = (left := context.time_remaining()) is not None and left < 0.01
                status = status_of(DeadlineExceededError("") if is_late else CancelledError(""))
                raise
            except Exception as error:
                status = status_of(error)
                raise
            finally:
                repository.count(name, api, "GRPC", status, start)

        return answer

    async def _status(self, content: bytes, context: _Context) -> proto.Message:
        return self._repository.status(*_asked_for(_parse("GetModelStatusRequest", content)))

    async def _reload(self, content: bytes, context: _Context) -> proto.Message:
        if not self._listening.enable_config_reload_api:
            raise PermissionDeniedError("the server was started without --enable_config_reload_api")
        configs = config.models_in(_parse("ReloadConfigRequest", content).config)
        # A client that leaves must not cut it short.
        await asyncio.shield(self._repository.configure(configs))
        if problems := self._repository.problems():
            raise problems[0]
        return proto.ReloadConfigResponse(status={})


def _handler(name: str, method: _Answer) -> Any:
    async def handle(content: bytes, context: _Context) -> bytes:
        try:
            return bytes((await method(content, context)).SerializeToString())
        except Exception as error:
            if not isinstance(error, OpError):
                log.exception("A call of %s failed.", name)
            context.set_code(grpc.StatusCode[status_of(error).name])
            context.set_details(message_of(error))
            return b""

    return grpc.unary_unary_rpc_method_handler(handle)


def _parse(kind: str, content: bytes) -> proto.Message:
    try:
        return getattr(proto, kind).FromString(content)
    except DecodeError:
        raise InvalidArgumentError("the request is damaged, or is the message of another method") from None


def _asked_for(request: proto.Message) -> tuple[str, int | None, str | None]:
    """Return the model's name, version and label. Of several tasks, the first decides."""
    spec = next(iter(getattr(request, "tasks", [request])), proto.PredictRequest()).model_spec
    choice = spec.WhichOneof("version_choice")
    number = spec.version.value if choice == "version" else None
    return spec.name, number, spec.version_label if choice == "version_label" else None


def _channel_options(listening: Listening, max_request_bytes: int) -> list[tuple[str, int | str]]:
    options: dict[str, int | str] = {
        "grpc.max_receive_message_length": min(max_request_bytes, (1 << 31) - 1),
        "grpc.so_reuseport": int(listening.workers > 1),  # Else two servers would share a port unawares.
    }
    for argument in filter(None, listening.grpc_channel_arguments.split(",")):
        key, equals, value = argument.strip().partition("=")
        if not equals:
            raise InvalidArgumentError(f"--grpc_channel_arguments takes KEY=VALUE, not {argument!r}")
        options[key] = int(value) if value.removeprefix("-").isdecimal() else value
    return list(options.items())


def _credentials(path: str) -> grpc.ServerCredentials:
    tls = config.read(path, "SSLConfig")
    if not (tls.server_key and tls.server_cert) or (tls.client_verify and not tls.custom_ca):
        raise InvalidArgumentError(
            f"{path!r} needs server_key and server_cert, and custom_ca to verify clients"
        )
    pair = (tls.server_key.encode(), tls.server_cert.encode())
    return grpc.ssl_server_credentials([pair], tls.custom_ca.encode() or None, tls.client_verify)
