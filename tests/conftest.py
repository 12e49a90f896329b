import json
import shutil
import string
from pathlib import Path

import pytest
import torch

STORED = Path(__file__).parent / "golden"


def _write_clip(folder, width):
    """A small random CLIP with both towers, as published, whose tokenizer spells out every word."""
    from transformers import CLIPConfig, CLIPModel, CLIPTokenizer

    letters = string.ascii_lowercase + string.digits + string.punctuation
    words = [*letters, *(f"{letter}</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
    CLIPTokenizer(vocab={word: index for index, word in enumerate(words)}, merges=[]).save_pretrained(folder)
    tower = {"hidden_size": width, "intermediate_size": 2 * width, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = {**tower, "vocab_size": len(words), "bos_token_id": len(words) - 2, "eos_token_id": len(words) - 1}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        CLIPModel(CLIPConfig(text_config=text, vision_config={**tower, "image_size": 32})).save_pretrained(folder)


def _set_args(pipeline, **args):
    document = json.loads((pipeline / "pipeline.json").read_text())
    document["args"].update(args)
    (pipeline / "pipeline.json").write_text(json.dumps(document))


@pytest.fixture(scope="session")
def tiny_trellis(tmp_path_factory):
    """The folder of a TRELLIS-format model with random weights and 16³ windows, which needs no network.

    It takes pictures, takes prompts through the text pipeline beside it, and estimates depth with a tiny MoGe.
    """
    root = tmp_path_factory.mktemp("trellis") / "tiny"
    shutil.copytree(STORED / "hub" / "tiny", root)
    image, text = root / "TRELLIS-image-tiny", root / "TRELLIS-text-tiny"
    _write_clip(text / "clip", json.loads((text / "ckpts" / "ss_flow.json").read_text())["args"]["cond_channels"])
    _set_args(image, image_cond_model=str(STORED / "image" / "dinov2"), geometry_model=str(STORED / "moge" / "tiny"))
    _set_args(text, text_cond_model="clip")
    return image
