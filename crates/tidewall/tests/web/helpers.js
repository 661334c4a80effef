// What the browser's tests ask of a page.

/**
 * @param {string} selector
 * @returns {string}
 */
function textOf(selector) {
  return document.querySelector(selector)?.textContent ?? "";
}

/**
 * @param {string} selector
 * @returns {string[]}
 */
function textsOf(selector) {
  return [...document.querySelectorAll(selector)].map((element) => element.textContent ?? "");
}

/**
 * Whether one element shows each of `words` in the window, neither scrolled away nor covered.
 * @param {string} selector
 * @param {string[]} words
 * @returns {boolean}
 */
function isInView(selector, words) {
  /** @type {(element: Element, word: string) => boolean} */
  const shows = (element, word) => {
    const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
    for (let node = walker.nextNode(); node; node = walker.nextNode()) {
      const start = node.textContent?.indexOf(word) ?? -1;
      if (start < 0) continue;
      const range = new Range();
      range.setStart(node, start);
      range.setEnd(node, start + word.length);
      const boxes = [...range.getClientRects()];
      const topmost = boxes.map((box) => document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2));
      if (topmost.length > 0 && topmost.every((top) => top === node.parentElement)) return true;
    }
    return false;
  };
  return [...document.querySelectorAll(selector)].some((element) => words.every((word) => shows(element, word)));
}

/**
 * The labels and figures that do not fit. Keys and errors, which have any length, may be shortened.
 * @returns {string[]}
 */
function cutOff() {
  const boxes = [...document.querySelectorAll("html, header, h3, .aside, .body, .rows, th, td, dt, dd, dd strong")];
  const tooWide = boxes.filter((box) => box.scrollWidth > box.clientWidth && !box.matches("td:has([title])"));
  const outsideChart = [...document.querySelectorAll("svg text")].filter((text) => {
    const label = text.getBoundingClientRect();
    const chart = /** @type {Element} */ (text.closest("svg")).getBoundingClientRect();
    return label.left < chart.left || label.right > chart.right;
  });
  return [...tooWide, ...outsideChart].map((element) => `${element.tagName} ${element.textContent?.slice(0, 60)}`);
}
