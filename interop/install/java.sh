# The worker in interop/java, built once for each version of Amazon's KCL.
cp -r "$REPO/interop/java" source
for version in 2.7.2 3.4.2 3.5.1; do
  mvn --batch-mode --quiet --file source/pom.xml -Dmaven.repo.local="$PWD/repository" \
    -Dkcl.version=$version -Dout="$PWD/$version" compiler:compile dependency:build-classpath
done
