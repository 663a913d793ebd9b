  - if_file: pom.xml
    sandbox: { image: "maven:3-eclipse-temurin-21", memory: 4GiB }
    baseline: mvn --batch-mode --no-transfer-progress test
    verify: mvn --batch-mode --no-transfer-progress test
