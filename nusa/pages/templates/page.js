// Sort a table by the column of `heading`: the best first, and the other way on a second click.
function sortByColumn(heading) {
  const table = heading.closest("table");
  const isNumeric = heading.classList.contains("number");
  const previousOrder = heading.getAttribute("aria-sort");
  const descending = previousOrder
    ? previousOrder === "ascending"
    : heading.dataset.firstOrder === "descending";
  for (const other of table.querySelectorAll("th")) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");

  const rows = [...table.tBodies[0].rows].sort((firstRow, secondRow) => {
    const first = firstRow.cells[heading.cellIndex];
    const second = secondRow.cells[heading.cellIndex];
    // Empty cells come last in either order.
    if (!first.textContent) return second.textContent ? 1 : 0;
    if (!second.textContent) return -1;
    const difference = isNumeric
      ? first.dataset.value - second.dataset.value
      : first.textContent.localeCompare(second.textContent, undefined, { numeric: true });
    return descending ? -difference : difference;
  });
  // A long table hides its last rows, whichever those are now.
  const nShown = rows.length - table.querySelectorAll("tr.further").length;
  rows.forEach((row, index) => row.classList.toggle("further", index >= nShown));
  table.tBodies[0].append(...rows);
}

for (const heading of document.querySelectorAll("th[data-first-order]")) {
  heading.addEventListener("click", () => sortByColumn(heading));
}

// The page holds each PNG only once, as the image, so its download link points there.
for (const link of document.querySelectorAll("a.png")) {
  link.href = link.closest("figure").querySelector("img").src;
}

// A method's checkbox shows or hides its curves.
for (const checkbox of document.querySelectorAll(".curves input")) {
  const updateCurves = () => {
    for (const line of checkbox.closest("figure").querySelectorAll(`.line-${checkbox.value}`)) {
      line.classList.toggle("off", !checkbox.checked);
    }
  };
  checkbox.addEventListener("change", updateCurves);
  addEventListener("pageshow", updateCurves); // a browser may restore the checkboxes on reload
}

function newElement(tag, children) {
  const element = document.createElement(tag);
  element.append(...children);
  return element;
}

// A browser would break a command's line inside a flag, after a hyphen, so each word gets a box.
// Each command gets one too, which indents its further lines.
for (const block of document.querySelectorAll("pre")) {
  const commands = block.textContent.split(/^/m).map((command) => {
    const wordsAndSpaces = command.split(/(\s+)/);
    const boxed = wordsAndSpaces.map((text) => (text.trim() ? newElement("span", [text]) : text));
    return newElement("div", boxed);
  });
  block.replaceChildren(...commands);
}

// A long name or path breaks after an underscore, a slash or a comma, and not in the middle of a word.
for (const element of document.querySelectorAll(".name, .wraps, .matrix span, dd, b, h3, pre span")) {
  for (const node of [...element.childNodes].filter((child) => child instanceof Text)) {
    const parts = node.data.match(/.+?(?:[_/,](?=\p{L})|$)/gsu) ?? [];
    node.replaceWith(...parts.flatMap((part) => [document.createElement("wbr"), part]).slice(1));
  }
}

// Collapsed parts that belong on paper are opened while the page is printed.
let collapsed = [];
addEventListener("beforeprint", () => {
  collapsed = [...document.querySelectorAll("details.printed:not([open])")];
  for (const details of collapsed) details.open = true;
});
addEventListener("afterprint", () => {
  for (const details of collapsed) details.open = false;
});
