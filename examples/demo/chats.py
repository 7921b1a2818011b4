"""Print the chats of the chitchat-dataset package (BYU, MIT licence) as JSON lines."""

import json

from chitchat_dataset import Dataset

for chat in Dataset().values():
    messages = [message for turn in chat["messages"] for message in turn]
    print(json.dumps([{"role": m["sender"], "content": m["text"]} for m in messages]))
