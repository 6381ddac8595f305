"""The script whose stopped run is beside it."""

import sys

import torch

from driftsync.workers import current_site

site = current_site()
torch.manual_seed(int(sys.argv[2]))
model = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3), torch.nn.Linear(3, 1))
model[0].requires_grad_(False)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
site.share(model, optimizer)
for step in range(site.steps, int(sys.argv[1])):
    X = torch.randn(8, 2, generator=torch.Generator().manual_seed(step * site.count + site.index))
    optimizer.zero_grad()
    loss = torch.nn.functional.mse_loss(model(X), X[:, :1])
    loss.backward()
    optimizer.step()
    site.log(loss=loss, step=step)
