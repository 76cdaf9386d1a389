// Extends Sphinx's searchtools.js: ranks pages by SEARCH_WEIGHTS, and takes excerpts from the prose.
"use strict";

(() => {
  // A match in the text then scores at most as much as one in a heading.
  const WEIGHT_SCALE = Scorer.title - Scorer.term;
  const NON_PROSE_SELECTOR = "script, style, .headerlink, .cell, pre, .viewcode-link, .figure-links";
  const LATEX_MARKUP_PATTERN = /[\\{}^_]/;

  const performTermsSearch = Search.performTermsSearch;
  Search.performTermsSearch = (searchTerms, excludedTerms) =>
    performTermsSearch(searchTerms, excludedTerms).map((result) => {
      const [pageName, , , , score] = result;
      const weights = [...searchTerms].map((term) => SEARCH_WEIGHTS.get(term)?.[pageName] ?? 0);
      const meanWeight = weights.reduce((sum, weight) => sum + weight) / weights.length;
      // A match in a heading stays below an exact match of a function's or a class's name.
      const scale = score < Scorer.title ? WEIGHT_SCALE : 1;
      return result.with(4, score + scale * meanWeight);
    });

  // The excerpt is at the last keyword that the text contains: the phrase, a word, or else a stem.
  const makeSearchSummary = Search.makeSearchSummary;
  Search.makeSearchSummary = (html, stems, anchor) => {
    const query = new URLSearchParams(location.search).get("q")?.trim() ?? "";
    const words = splitQuery(query).filter((word) => !stopwords.includes(word.toLowerCase()));
    return makeSearchSummary(html, [...stems, ...words, query].filter(Boolean), anchor);
  };

  /** Returns an inline formula as it is if it has no markup, and otherwise an ellipsis. */
  const convertMathToText = (element) => {
    const formula = element.textContent.trim().replace(/^\\\(|\\\)$/g, "");
    return LATEX_MARKUP_PATTERN.test(formula) ? "…" : formula;
  };

  Search.htmlToText = (html, anchor) => {
    const page = new DOMParser().parseFromString(html, "text/html");
    const content = (anchor && page.getElementById(anchor.slice(1))) || page.querySelector("article");
    for (const element of content.querySelectorAll(NON_PROSE_SELECTOR)) element.replaceWith(" ");
    for (const element of content.querySelectorAll(".math"))
      element.replaceWith(convertMathToText(element));
    for (const element of content.querySelectorAll("p, dt")) element.append(" ");
    return content.textContent.replace(/\s+/g, " ").trim();
  };
})();
