# Release 0.4.0 made this directory's store and model files from this text. None of them may change.
from torch import nn


class Plain(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(1, 2, 5, 4), nn.ReLU(), nn.Flatten(), nn.Linear(98, num_classes))

    def forward(self, images):
        return self.body(images)


class Tokens(nn.Module):
    """Has a site of each kind that version 1 of site discovery treats differently, and an unused layer."""

    def __init__(self, num_classes):
        super().__init__()
        self.along, self.norm = nn.Conv1d(32, 4, 3), nn.LayerNorm(4)
        self.first, self.second = nn.ReLU(), nn.GELU()
        self.encoder = nn.TransformerEncoderLayer(4, 1, 6, 0.0, "gelu", batch_first=True)
        self.head, self.unused = nn.Linear(4, num_classes), nn.Linear(4, 4)

    def forward(self, images):
        tokens = self.first(self.along(images[:, 0])).transpose(1, 2)
        return self.head(self.encoder(self.second(self.norm(tokens))).mean(1))
