"""What the console's routes say, read without a browser."""

import trio

from tests.console.pages import beside
from tests.console.showcase import do
from tests.support.listening import until
from tests.support.site import CALLER


def ask(listener, path, authorization=None, /, **query):
    """With the listener's token, unless another `authorization` is given."""
    headers = {"Authorization": authorization} if authorization else {}
    return listener.get(f"/console/api/{path}", params=query, headers=headers)


def read(listener, path, authorization=None, /, **query):
    """Once the index has every task."""

    def look():
        answer = ask(listener, path, authorization, **query)
        assert answer.status_code == 200, answer.text
        return not answer.json().get("indexing") and answer.json()

    return until(look)


def refusal(answer):
    return answer.status_code, answer.json()["error"]


def found(listener, authorization=None, **query):
    return [task["id"] for task in read(listener, "tasks", authorization, **query)["tasks"]]


def trade(listener, authorization):
    return listener.request("POST", "/console/key", token=None, headers={"Authorization": authorization})


def key_for(listener, authorization):
    traded = trade(listener, authorization)
    assert traded.status_code == 200, traded.text
    return f"Console {traded.json()['key']}"


def with_kernel(site, work):
    """In this process, and so in another than the one that serves the console."""

    async def run():
        async with site.kernel() as agent:
            return await work(agent.kernel)

    return beside(trio.run, run)


def done(site, *operations, goal="A test", caller=CALLER):
    async def work(kernel):
        return [await do(kernel, goal, operation, caller) for operation in operations]

    return with_kernel(site, work)
