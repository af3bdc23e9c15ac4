"""Train a vpcore model in a loop of your own: the built graph is an ordinary `nn.Module`."""

import torch

import vpcore

model = vpcore.model("quickstart", overrides={"latent": False})
optimiser = torch.optim.Adam(model.parameters(), lr=2e-3)

# Any tensor [batch, time, channels, height, width] from 0 to 1 will do: here, drifting bars.
bars = (torch.arange(32) % 8 < 3).float().expand(3, 32, 32)
clips = torch.stack(
    [torch.stack([bars.roll(start + t, -1) for t in range(7)]) for start in range(8)]
)
context, future = clips[:, :5], clips[:, 5:]

for step in range(20):
    forecast = model(context, horizon=2, heads=["frames"])["frames"]
    loss = torch.nn.functional.mse_loss(forecast, future)
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    print(f"step {step}: loss {loss.item():.4f}")
