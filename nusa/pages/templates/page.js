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

// Collapsed studies are opened while the page is printed.
let collapsedStudies = [];
addEventListener("beforeprint", () => {
  collapsedStudies = [...document.querySelectorAll("details.study:not([open])")];
  for (const details of collapsedStudies) details.open = true;
});
addEventListener("afterprint", () => {
  for (const details of collapsedStudies) details.open = false;
});
