console.log(require("@acme/lib").VERSION);
