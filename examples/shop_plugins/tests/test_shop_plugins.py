from shop_plugins import Accessories, Affordable

from freshrec.testing import ChannelContract, RuleContract


class TestAccessories(ChannelContract):
    plugin_class = Accessories
    items = {"kettle": {"accessories": ["descaler", "mug"]}, "teapot": {"accessories": ["mug", "cosy"]}}
    items |= {"descaler": {}, "mug": {}, "cosy": {}}
    history = ["kettle", "teapot"]


class TestAffordable(RuleContract):
    plugin_class = Affordable
    context = {"budget": 10}
