const filters = [...document.querySelectorAll("#filters select")];

function applyFilters() {
  const chosen = filters.filter((select) => select.value);
  let shown = 0;
  for (const record of document.querySelectorAll("#mistakes article")) {
    const rows = [...record.querySelectorAll("tbody tr")];
    for (const row of rows) row.hidden = chosen.some((select) => row.dataset[select.name] !== select.value);
    const count = rows.filter((row) => !row.hidden).length;
    record.hidden = !count;
    shown += count;
  }
  document.querySelector("#shown").textContent = `${shown.toLocaleString("en")} shown`;
}

for (const select of filters) select.addEventListener("change", applyFilters);
if (filters.length) addEventListener("pageshow", applyFilters);
