// The maths, code, table cells and picture labels that reach past the window or past a box around them.
() => {
  document.querySelectorAll("article details").forEach((details) => (details.open = true));
  const isBox = (element) =>
    element.matches(".working, .source, td") ||
    getComputedStyle(element).overflowX !== "visible";
  const isClipped = (element) => {
    const own = element.getBoundingClientRect();
    if (own.width === 0) return false;
    if (element.matches("pre > code") && element.scrollWidth > element.clientWidth + 1) return true;
    for (let around = element.parentElement; around; around = around.parentElement) {
      const box = around.getBoundingClientRect();
      if (isBox(around) && (own.left < box.left - 2 || own.right > box.right + 2)) return true;
    }
    return own.right > document.documentElement.clientWidth;
  };
  return [...document.querySelectorAll("article :is(math, math > *, code, td, svg text)")]
    .filter(isClipped)
    .map((element) => element.textContent.slice(0, 80));
}
