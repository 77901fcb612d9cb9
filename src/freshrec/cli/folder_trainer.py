"""The program that trains for `freshrec serve --data`. It logs as the server does."""

import logging

from freshrec.cli.running import collect_rarely, start_logging
from freshrec.streams.runtime.child_process import join_parent
from freshrec.streams.runtime.trainer_process import train

if __name__ == "__main__":
    settings, feed = join_parent()
    start_logging(settings, logging.WARNING)
    collect_rarely()
    train(settings, feed)
