"""a2a-sdk 1.x signs or verifies the card on stdin: `sign|verify PEM ALGORITHM`."""

import json
import sys

from a2a.client.card_resolver import parse_agent_card
from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.utils.signing import create_agent_card_signer, create_signature_verifier

action, key, algorithm = sys.argv[1:]
card = parse_agent_card(json.load(sys.stdin))
if action == "sign":
    header = {"kid": "1", "alg": algorithm, "typ": "JOSE"}
    print(json.dumps(agent_card_to_dict(create_agent_card_signer(key, header)(card))))
else:
    create_signature_verifier(lambda kid, jku: key, [algorithm])(card)
