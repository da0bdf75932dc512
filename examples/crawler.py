"""Crawl a small site, which this program serves on the loopback interface, eight pages at a time."""

import asyncio
import re

import graphexec as gx

PAGES = 40


@gx.op(retries=2, retry_on=OSError, timeout=2.0, concurrency=8)
async def fetch(port, path):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        writer.write(f"GET {path} HTTP/1.0\r\n\r\n".encode())
        response = (await reader.read()).decode()
    finally:
        writer.close()
    if not response.startswith("HTTP/1.0 200"):
        raise LookupError(path)
    return response


@gx.op
def links(page):  # A plain function runs on a thread, so parsing never holds up the fetches.
    return re.findall(r'href="([^"]+)"', page)


@gx.op
def merge(site, paths, found):
    site = site | dict(zip(paths, found, strict=True))
    return site, sorted({link for page in found for link in page or ()} - site.keys())


@gx.function
def crawl(port, start):
    def visit(path):
        return gx.catch(lambda: links(fetch(port, path)), lambda error: None, on=LookupError)

    def go_deeper(site, frontier):
        return merge(site, frontier, gx.map(visit, frontier))

    return gx.while_loop(lambda site, frontier: frontier, go_deeper, {}, [start], max_iterations=10)[0]


async def serve(reader, writer):
    """Page n links to pages 2n and 2n + 1, and back to the first. Page 13 is missing."""
    number = int((await reader.readuntil(b"\r\n\r\n")).split()[1][1:])
    await asyncio.sleep(0.02)
    body = "".join(f'<a href="/{to}">' for to in (1, 2 * number, 2 * number + 1) if to <= PAGES)
    writer.write(b"HTTP/1.0 404\r\n\r\n" if number == 13 else f"HTTP/1.0 200\r\n\r\n{body}".encode())
    writer.close()


async def main():
    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        site = await crawl(server.sockets[0].getsockname()[1], "/1")
    print(f"Visited {len(site)} pages. Broken: {[path for path in site if site[path] is None]}")


if __name__ == "__main__":
    asyncio.run(main())
