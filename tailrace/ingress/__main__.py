from tailrace.ipc.imports import lasting_imports

with lasting_imports():
    from tailrace.connectors.running import Connectors
    from tailrace.ingress.connection import serve_sender
    from tailrace.ingress.feed import new_credits
    from tailrace.ingress.sources import run_source
    from tailrace.ipc.link import Link
    from tailrace.ipc.process import Assignment, listen_until_stopped, run_child


async def main(assignment: Assignment) -> None:
    runtime, credits = await Link.open(assignment.links["runtime"], lambda _: None), new_credits()
    await listen_until_stopped(
        assignment,
        runtime,
        lambda peer, server: serve_sender(peer, server, runtime, credits, assignment.authentication_seconds),
        lambda _: Connectors(runtime, run_source).adjust,
    )


if __name__ == "__main__":
    run_child("ingress", main)
