"""SeaweedFS as S3, behind a relay that delays each request and counts the bytes that come back."""

import asyncio
import os
import secrets
import threading
from contextlib import contextmanager, suppress

import boto3

from tests.cluster.servers import ACCESS_KEY, s3_server


class Relay:
    def __init__(self, port, delay):
        self.fetched = 0
        self._port, self._delay = port, delay
        loop = asyncio.new_event_loop()
        server = loop.run_until_complete(asyncio.start_server(self._serve, "127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        threading.Thread(target=loop.run_forever, daemon=True).start()

    async def _serve(self, requests, client):
        answers, server = await asyncio.open_connection("127.0.0.1", self._port, limit=2**20)
        await asyncio.gather(self._pass_on(requests, server, True), self._pass_on(answers, client, False))

    async def _pass_on(self, reader, writer, are_requests):
        with suppress(ConnectionError):
            while chunk := await reader.read(2**20):
                if not are_requests:
                    self.fetched += len(chunk)
                elif chunk.startswith((b"GET ", b"HEAD ")):
                    await asyncio.sleep(self._delay)
                writer.write(chunk)
                await writer.drain()
        writer.close()


@contextmanager
def slow_s3(folder, delay):
    """This process writes to `s3://bucket` directly. Others read with the relay as `AWS_ENDPOINT_URL`."""
    secret = secrets.token_hex(16)
    with s3_server(folder, secret) as endpoint:
        os.environ.update(
            AWS_ENDPOINT_URL=endpoint,
            AWS_ACCESS_KEY_ID=ACCESS_KEY,
            AWS_SECRET_ACCESS_KEY=secret,
            AWS_DEFAULT_REGION="us-east-1",
            AWS_EC2_METADATA_DISABLED="true",
        )
        boto3.client("s3").create_bucket(Bucket="bucket")
        yield Relay(int(endpoint.rpartition(":")[2]), delay)
