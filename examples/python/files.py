"""Write a file: plan, approve, execute, and read the receipt. It runs under trio as it does under asyncio."""

import asyncio

from melra import MelraClient, MelraError


async def main() -> None:
    async with MelraClient() as melra:
        task = await melra.plan(
            {
                "goal": "Leave a note",
                "operation": {"kind": "file", "action": "write", "path": "NOTE.md", "content": "Hello\n"},
                "requiredEvidence": [{"type": "file_contains", "path": "NOTE.md", "text": "Hello"}],
            }
        )
        if task["status"] == "awaiting_approval":
            question = f"It would change {task['contract']['footprint']['write']}. Allow? [y/N] "
            if await asyncio.to_thread(input, question) != "y":
                await melra.cancel(task["id"])
                return

        done = await melra.execute(task["id"], task.get("approval"))
        print(done["task"]["status"])
        if receipt := done.get("receipt"):
            for change in receipt.get("changes", []):
                print(change["kind"], change["path"])

        try:
            await melra.execute(task["id"], task.get("approval"))
        except MelraError as error:
            print("A second time:", error.code)


asyncio.run(main())
