  - if_file: [build.gradle, build.gradle.kts]
    sandbox: { image: "gradle:8-jdk21", memory: 4GiB, env: { GRADLE_USER_HOME: /sandbox/home/.gradle } }
    baseline: gradle --no-daemon test
    verify: gradle --no-daemon test
