// A click on a heading sorts by its column. Empty cells stay last.
for (const heading of document.querySelectorAll("th")) {
  heading.addEventListener("click", () => {
    const table = heading.closest("table");
    const numeric = heading.classList.contains("number");
    const order = heading.getAttribute("aria-sort");
    const descending = order ? order === "ascending" : numeric;
    for (const other of table.querySelectorAll("th")) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", descending ? "descending" : "ascending");

    const rows = [...table.tBodies[0].rows].sort((first, second) => {
      const [a, b] = [first, second].map((row) => row.cells[heading.cellIndex]);
      if (!a.textContent || !b.textContent) return !a.textContent - !b.textContent;
      const difference = numeric
        ? a.dataset.value - b.dataset.value
        : a.textContent.localeCompare(b.textContent, undefined, { numeric: true });
      return descending ? -difference : difference;
    });
    table.tBodies[0].append(...rows);
  });
}

// A figure's PNG is in the page once, as the image.
for (const link of document.querySelectorAll("a.png")) {
  link.href = link.closest("figure").querySelector("img").src;
}

for (const box of document.querySelectorAll(".curves input")) {
  const draw = () => {
    for (const line of box.closest("figure").querySelectorAll(`.line-${box.value}`)) {
      line.classList.toggle("off", !box.checked);
    }
  };
  box.addEventListener("change", draw);
  addEventListener("pageshow", draw); // a browser may restore the boxes on reload
}

let folded = [];
addEventListener("beforeprint", () => {
  folded = [...document.querySelectorAll("details.study:not([open])")];
  for (const details of folded) details.open = true;
});
addEventListener("afterprint", () => {
  for (const details of folded) details.open = false;
});
