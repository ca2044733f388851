"""The kinds of traffic in a run, in the order in which they are prepared."""

from .change_sets import ChangeSets
from .refreshes import Refreshes
from .rooms import Rooms
from .schedules import Schedules
from .slack import SlackChats
from .telegram import TelegramChats
from .watches import Watches
from .web import WebChats
from .whatsapp import WhatsAppChats

KINDS = (WebChats, SlackChats, TelegramChats, WhatsAppChats, Rooms, Schedules, Refreshes, ChangeSets, Watches)
