// Marks each equation and table that has more content to its right, for book.css.
const OVERFLOW_TOLERANCE = 2; // pixels

function markOverflow({ target: box }) {
  const hiddenWidth = box.scrollWidth - box.clientWidth - box.scrollLeft;
  box.classList.toggle("has-overflow", hiddenWidth > OVERFLOW_TOLERANCE);
}

window.addEventListener("load", async () => {
  await window.MathJax?.startup?.promise;
  await document.fonts.ready;
  const observer = new ResizeObserver((entries) => entries.forEach(markOverflow));
  for (const box of document.querySelectorAll("mjx-container[display], article div:has(> table)")) {
    observer.observe(box);
    box.addEventListener("scroll", markOverflow);
  }
});

// On a phone the page's contents are a drawer, which would otherwise cover the chosen section.
document.addEventListener("click", ({ target }) => {
  if (target.closest("a[href^='#']")) target.closest("dialog")?.close();
});
