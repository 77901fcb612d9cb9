// What the channels and the terms of a score mean.

const CHANNELS = new Map(
  Object.entries({
    trending: "Popular now",
    itemcf: "Often taken with the user's items",
    usercf: "Liked by similar users",
    tags: "Shares tags with the user's items",
    embedding: "Near the user's taste in a learned model",
    tree: "Found by the learned tree of items",
    fresh: "New, and being tried out",
    rate: "Often clicked when shown",
    repeat: "Taken by this user before",
    pinned: "Pinned by a scenario",
    objective: "Likely to convert or earn",
  }),
);

const TERMS = [
  [/^follows /, "Others took this item after the user's latest items."],
  [/^(together|similar)\b/, "Others took this item together with the user's items."],
  [/^agreement$/, "Several of the user's items point to this one."],
  [/^neighbours/, "Similar users liked the item."],
  [/^(shares tags|tag overlap)/, "The item has the tags of what the user liked."],
  [/^heat /, "The item's share of all feedback over about that time."],
  [/^phase /, "The item is popular with users at the same point of a visit."],
  [/^context /, "The item is popular with users who have the same context or fields."],
  [/^(towers|near in|tree)/, "A learned model puts the item near the user's taste."],
  [/^popularity$/, "How much feedback the item has had."],
  [/^item age$/, "How old the item is."],
  [/^situation$/, "How likely a click is at this point of a visit, for any item."],
  [/click rate$/, "How often the item is clicked when it is shown."],
  [/^item$/, "How this item has done when it was shown."],
  [/^item fields$/, "How items with these fields have done when they were shown."],
  [/^profile overlap$/, "How well the item's tags match the user's profile."],
  [/^past lists$/, "What the user made of this item, and of items like it, in earlier lists."],
  [/^visitor$/, "How likely this user is to click any item."],
  [/^crosses$/, "How items with these tags have done with users of this taste."],
  [/^blend$/, "The item's rank by all the channels together."],
  [/^(interactions|deep)$/, "A neural network's correction, from several signals at once."],
  [/^exploration$/, "A bonus for an item that has seldom been shown."],
  [/^dislikes$/, "The item is like one that the user disliked."],
  [/^interests$/, "The item matches the interests that the user declared."],
  [/^objective$/, "How much a click on the item is expected to convert or earn."],
  [/^taken before$/, "The user has taken the item before."],
  [/^fresh$/, "The item is new."],
  [/^plug-in /, "The score from one of your plug-ins."],
];

export const channelMeaning = (name) => CHANNELS.get(name) ?? "";
export const termMeaning = (name) => TERMS.find(([pattern]) => pattern.test(name))?.[1] ?? "";
