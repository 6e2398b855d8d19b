"use strict";
const form = document.getElementById("filters");
const cards = [...document.querySelectorAll(".card")];

function applyFilters() {
  const kinds = new Set([...form.querySelectorAll(".chip :checked")].map((box) => box.value));
  const thread = form.elements.thread.value;
  const words = form.elements.search.value.toLowerCase().split(/\s+/).filter(Boolean);
  for (const card of cards) {
    const text = words.length ? card.textContent.toLowerCase() : "";
    card.hidden = !(
      kinds.has(card.dataset.kind) &&
      (thread === "" || card.dataset.threads.split(" ").includes(thread)) &&
      words.every((word) => text.includes(word))
    );
  }
  form.elements.shown.value = `${cards.filter((card) => !card.hidden).length} of ${cards.length}`;
}

function openLinkedCard() {
  document.querySelector(".card:target")?.setAttribute("open", "");
}

if (form) {
  form.hidden = false;
  form.addEventListener("input", applyFilters);
  form.addEventListener("submit", (event) => event.preventDefault());
  // A browser may restore the form's state after this script has run.
  addEventListener("pageshow", applyFilters);
  addEventListener("pageshow", openLinkedCard);
  addEventListener("hashchange", openLinkedCard);
}
