"use strict";
// Kubeflow and MLflow allow scripts in their frames, but no forms, storage or navigation.
const filters = document.getElementById("filters");
const groups = [...document.querySelectorAll(".group")];

function apply() {
  const wanted = Object.fromEntries([...filters.querySelectorAll("[name]")].map((each) => [each.name, each.value]));
  const text = wanted.text.toLowerCase();
  for (const group of groups) {
    const { source, step, tags, tools } = group.dataset;
    group.hidden = !(
      (!wanted.source || source === wanted.source) &&
      (!wanted.tag || JSON.parse(tags).includes(wanted.tag)) &&
      (!wanted.tool || JSON.parse(tools).includes(wanted.tool)) &&
      (!wanted.first || (step && +step >= +wanted.first)) &&
      (!wanted.last || (step && +step <= +wanted.last)) &&
      (!text || group.textContent.toLowerCase().includes(text))
    );
  }
  const left = groups.filter((group) => !group.hidden);
  filters.querySelector("output").value = `${left.length} of ${groups.length} groups`;
  if (left.length && !left.some((group) => group.open)) left[0].open = true;
}

if (groups.length) {
  filters.hidden = false;
  filters.addEventListener("input", apply);
  apply();
}
