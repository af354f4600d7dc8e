// Runs inside the theme's search worker, before the theme's own code.
//
// The theme ranks pages by how often they use the words of a query, so a page that mentions
// "Sarsa" and "lambda" many times beats the page about Sarsa(λ). This file moves pages up whose
// title, menu label or heading is the name that was asked for. hooks.py defines MENU_LABELS.
{
  const [SETUP, QUERY, RESULT] = [0, 2, 3]; // The theme's message types.

  // A long name and its short form count as the same name.
  const SHORT_FORMS = [
    [/generali[sz]ed advantage estimat\w+/, "gae"],
    [/exponential(ly)? (weighted )?moving average|\bema\b/, "ewma"],
    [/soft actor critic/, "sac"],
    [/twin delayed (ddpg|deep deterministic policy gradients?)/, "td3"],
    [/deep deterministic policy gradients?/, "ddpg"],
    [/deep q (network|learning)s?/, "dqn"],
    [/categorical dqn/, "c51"],
    [/quantile regression( dqn)?/, "qr dqn"],
    [/proximal policy optimi[sz]ation/, "ppo"],
    [/group relative policy optimi[sz]ation/, "grpo"],
    [/(reinforce )?leave one out/, "rloo"],
    [/temporal difference/, "td"],
    [/time limits?/, "truncation"],
    [/\binstall(ation|ing)?\b|\bsetup\b/, "install"],
    [/\bcommand line\b/, "cli"],
  ];
  // How strongly each kind of match moves a page up.
  const [EXACT_ANCHOR, WHOLE_TITLE, WHOLE_HEADING, PART_OF_TITLE] = [4, 3, 2, 1];

  // "tdref.sarsa_lambda" and "Sarsa(λ)" both give ["sarsa", "lambda"].
  const wordsOf = (name) => {
    let text = name.replace(/<[^>]*>|['’]s\b/g, "").toLowerCase().replaceAll("λ", " lambda ");
    text = text.replace(/[^\p{L}\p{N}]+/gu, " ");
    for (const [long, short] of SHORT_FORMS) text = text.replace(long, short);
    const words = text.split(" ").filter((word) => word && word !== "tdref" && word !== "the");
    return words.map((word) => word.replace(/(?<=\w{3})s$/, "")); // Plurals match singulars.
  };
  // Spaces are ignored, so that "vtrace" matches "V-trace".
  const keyOf = (name) => wordsOf(name).join("");
  const hasPhrase = (words, key) =>
    words.some((_, start) => words.some((_, end) => words.slice(start, end + 1).join("") === key));

  let entries = []; // Every page and every section of the search index.
  let query = "";

  const described = (entry) => {
    const [page, anchor] = entry.location.split("#");
    const titles = anchor ? [entry.title] : [entry.title, MENU_LABELS[page] ?? ""];
    // "Traces: TD(λ) and Sarsa(λ)" holds three names.
    const names = [...titles, ...titles.flatMap((title) => title.split(/[:,]| and | or /))];
    return { entry, page, anchor, keys: names.map(keyOf), titles: titles.map(wordsOf) };
  };

  const strength = ({ anchor, keys, titles }, key) => {
    const pasted = query.replace(/\(.*|[.,]$/, ""); // A name from code or from a report.
    if (/[._-]/.test(pasted) && [pasted, `tdref.${pasted}`].includes(anchor)) return EXACT_ANCHOR;
    if (keys.includes(key)) return anchor ? WHOLE_HEADING : WHOLE_TITLE;
    return !anchor && titles.some((words) => hasPhrase(words, key)) ? PART_OF_TITLE : 0;
  };

  // `pages` holds one list of matching sections for each page, best first.
  const moveToFront = (pages, { entry, page, anchor }) => {
    const asResult = ({ location, title }) => ({ location, title, text: "", score: 0, terms: {} });
    const take = (list, test) => (list.some(test) ? list.splice(list.findIndex(test), 1)[0] : null);
    const sections = take(pages, ([first]) => first.location.split("#")[0] === page) ?? [
      asResult(entries.find((each) => each.entry.location === page).entry),
    ];
    if (anchor) {
      const section = take(sections, (each) => each.location === entry.location) ?? asResult(entry);
      // The theme folds away the sections that score less than the first.
      sections.unshift({ ...section, score: 1 + section.score + sections[0].score });
    }
    pages.unshift(sections);
  };

  const rerank = (pages) => {
    const key = keyOf(query);
    if (!key) return;
    const rankOf = ({ page }) => {
      const rank = pages.findIndex(([first]) => first.location.split("#")[0] === page);
      return rank < 0 ? pages.length : rank;
    };
    const matches = entries
      .map((each) => ({ ...each, strength: strength(each, key) }))
      .filter((each) => each.strength > 0)
      .sort((a, b) => a.strength - b.strength || rankOf(b) - rankOf(a));
    for (const match of matches) moveToFront(pages, match); // The strongest is moved last.
  };

  addEventListener("message", ({ data: message }) => {
    if (message.type === SETUP) entries = message.data.docs.map(described);
    if (message.type !== QUERY) return;
    // People paste from reports and formulas. Lunr would read : + - ^ ~ * as its own operators.
    message.data = query = message.data
      .replace(/[:+^~*="`]|(?<!\S)[-−]/g, " ")
      .replace(/(?<=\p{sc=Greek})'/gu, "′")
      .replace(/(?<=\p{sc=Greek}′?)_?(\d+)/gu, (_, digits) => digits.replace(/\d/g, (d) => "₀₁₂₃₄₅₆₇₈₉"[d]))
      .trim();
  });

  const answer = self.postMessage.bind(self);
  self.postMessage = (message) => {
    if (message.type === RESULT) rerank(message.data.items);
    answer(message);
  };
}
