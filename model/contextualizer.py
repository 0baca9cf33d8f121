"""SRL-CLIP's Video Contextualizer: a transformer over a video token, event tokens and the frames."""

import torch
from torch import Tensor, nn

from ..manifests.events import MAX_EVENTS

HEAD_WIDTH = 64
VIDEO, EVENT, FRAME = range(3)


class Contextualizer(nn.Module):
    def __init__(self, width: int, layers: int, event_frames: int) -> None:
        super().__init__()
        self.video_token, self.event_token = (nn.Parameter(0.02 * torch.randn(width)) for _ in range(2))
        self.kinds, self.event_places, self.frame_places = (
            nn.Parameter(0.02 * torch.randn(count, width)) for count in (3, MAX_EVENTS, event_frames)
        )
        heads = max(1, width // HEAD_WIDTH)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, heads, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True)
            for _ in range(layers)
        )

    def forward(self, frames: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        """Frames [C,E,F,D] of the events that are `present` [C,E] -> event tokens [C,E,D], video tokens [C,D]"""
        clips, events, each, _ = frames.shape
        places = self.event_places[:events]
        tokens = torch.cat(
            [(self.video_token + self.kinds[VIDEO])[None], self.event_token + self.kinds[EVENT] + places]
        )
        frames = frames + self.kinds[FRAME] + places[:, None] + self.frame_places[:each]
        x = torch.cat([tokens.expand(clips, -1, -1), frames.flatten(1, 2)], 1)
        hidden = ~torch.cat([present[:, :1], present, present.repeat_interleave(each, 1)], 1)
        for layer in self.layers:
            x = layer(x, src_key_padding_mask=hidden)
        return x[:, 1 : 1 + events], x[:, 0]
